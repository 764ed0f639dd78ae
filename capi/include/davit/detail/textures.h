// Reading textures. Every device does it in software, by the rules of CUDA's manual.
#pragma once

// The numbers are those of the API's enumerations.
struct __davit_texture {
  const char *memory;
  size_t pitch;
  int size[3], address_mode[3];
  float border[4];
  int texel_bytes, channel_bits, kind, filters, reads_fractions, has_normalized_coordinates;
};

#ifdef __cplusplus
template <class T, class = void> struct __davit_texel {
  typedef T Channel;
};
template <class T> struct __davit_texel<T, decltype((void)T::x)> {
  typedef decltype(T::x) Channel;
};
#endif

#ifdef DAVIT_HAS_KERNELS
// The place that an index stands for along an axis, or -1 for the border.
DAVIT_DEVICE int __davit_address(const __davit_texture &texture, int axis, int index) {
  int size = texture.size[axis], mode = texture.address_mode[axis];
  if (mode == 3) return (unsigned)index < (unsigned)size ? index : -1;
  if (mode == 1 || !texture.has_normalized_coordinates) return max(0, min(index, size - 1));
  int period = mode ? 2 * size : size, turn = (index % period + period) % period;
  return turn < size ? turn : period - 1 - turn;
}

template <class Channel>
DAVIT_DEVICE Channel __davit_channel(const __davit_texture &texture, int x, int y, int z,
                                     int channel) {
  if ((x | y | z) < 0) return (Channel)texture.border[channel];
  if (channel * texture.channel_bits >= 8 * texture.texel_bytes) return 0;
  const char *at = texture.memory + ((size_t)z * texture.size[1] + y) * texture.pitch +
                   (size_t)x * texture.texel_bytes;
  if ((Channel)0.5 == 0 || texture.channel_bits == 32) return ((const Channel *)at)[channel];
  if (texture.kind == 2) return (Channel)((const _Float16 *)at)[channel];
  if (texture.channel_bits == 8)
    return texture.kind ? ((const uint8_t *)at)[channel] / 255.f
                        : fmaxf(((const int8_t *)at)[channel] / 127.f, -1);
  return texture.kind ? ((const uint16_t *)at)[channel] / 65535.f
                      : fmaxf(((const int16_t *)at)[channel] / 32767.f, -1);
}

template <class T, class Read> DAVIT_DEVICE T __davit_texel_of(Read read) {
  typedef typename __davit_texel<T>::Channel Channel;
  Channel channels[sizeof(T) / sizeof(Channel)];
#pragma unroll
  for (unsigned i = 0; i < sizeof(T) / sizeof(Channel); i++) channels[i] = read(i);
  return __builtin_bit_cast(T, channels);
}

// A filter's weights have eight bits, as in the hardware.
template <class T, int rank>
DAVIT_DEVICE T __davit_sample(unsigned long long object, float3 place) {
  typedef typename __davit_texel<T>::Channel Channel;
  const __davit_texture texture = *(const __davit_texture *)object;
  int ends[3][2] = {};
  float weights[3] = {};
#pragma unroll
  for (int axis = 0; axis < rank; axis++) {
    float at = place[axis] * (texture.has_normalized_coordinates ? texture.size[axis] : 1) -
               (texture.filters ? 0.5f : 0),
          first = floorf(at);
    weights[axis] = rintf((at - first) * 256) / 256;
    ends[axis][0] = __davit_address(texture, axis, (int)first),
    ends[axis][1] = __davit_address(texture, axis, (int)first + 1);
  }
  return __davit_texel_of<T>([&](int channel) {
    if ((Channel)0.5 == 0 || !texture.filters)
      return __davit_channel<Channel>(texture, ends[0][0], ends[1][0], ends[2][0], channel);
    float sum = 0;
#pragma nounroll
    for (int corner = 0; corner < 1 << rank; corner++) {
      auto end = [&](int axis) { return corner >> axis & 1 ? ends[axis][1] : ends[axis][0]; };
      auto share = [&](int axis) { return corner >> axis & 1 ? weights[axis] : 1 - weights[axis]; };
      sum += share(0) * share(1) * share(2) *
             __davit_channel<float>(texture, end(0), end(1), end(2), channel);
    }
    return (Channel)sum;
  });
}

template <class T> DAVIT_DEVICE T tex1Dfetch(unsigned long long object, int x) {
  typedef typename __davit_texel<T>::Channel Channel;
  const __davit_texture &texture = *(const __davit_texture *)object;
  if ((unsigned)x >= (unsigned)texture.size[0]) return T{};
  return __davit_texel_of<T>(
      [&](int channel) { return __davit_channel<Channel>(texture, x, 0, 0, channel); });
}
template <class T> DAVIT_DEVICE T tex1D(unsigned long long object, float x) {
  return __davit_sample<T, 1>(object, {x, 0, 0});
}
template <class T> DAVIT_DEVICE T tex2D(unsigned long long object, float x, float y) {
  return __davit_sample<T, 2>(object, {x, y, 0});
}
template <class T> DAVIT_DEVICE T tex3D(unsigned long long object, float x, float y, float z) {
  return __davit_sample<T, 3>(object, {x, y, z});
}
#endif
