// More kernels in the form of kernels.h.
#ifndef CASES
// A five-point stencil through a tile with a halo.
K(halo) {
  SHARED float s[18][18];
  int x = BX * 16 + TX, y = BY * 16 + TY;
  s[TY + 1][TX + 1] = a[y * n + x];
  if (TX == 0) s[TY + 1][0] = x > 0 ? a[y * n + x - 1] : 0;
  if (TX == 15) s[TY + 1][17] = x < n - 1 ? a[y * n + x + 1] : 0;
  if (TY == 0) s[0][TX + 1] = y > 0 ? a[(y - 1) * n + x] : 0;
  if (TY == 15) s[17][TX + 1] = y < n - 1 ? a[(y + 1) * n + x] : 0;
  SYNC;
  o[y * n + x] = s[TY][TX + 1] + s[TY + 2][TX + 1] + s[TY + 1][TX] + s[TY + 1][TX + 2];
}
// A box filter whose coordinates are clamped.
K(blur) {
  int x = BX * 32 + TX, y = BY * 8 + TY;
  float sum = 0;
  for (int j = -2; j <= 2; j++)
    for (int i = -2; i <= 2; i++) sum += a[min(max(y + j, 0), n - 1) * n + min(max(x + i, 0), n - 1)];
  o[y * n + x] = sum / 25;
}
K(bitonic) {
  SHARED float s[256];
  s[TX] = a[BX * 256 + TX];
  SYNC;
  for (int k = 2; k <= n; k *= 2)
    for (int j = k / 2; j > 0; j /= 2) {
      int other = TX ^ j;
      if (other > TX) {
        float x = s[TX], y = s[other];
        if ((x > y) == ((TX & k) == 0)) s[TX] = y, s[other] = x;
      }
      SYNC;
    }
  o[BX * 256 + TX] = s[TX];
}
K(softmax) {
  SHARED float s[128];
  float most = -1e30f, sum = 0;
  for (int i = TX; i < n; i += 128) most = fmax(most, a[BX * n + i]);
  s[TX] = most;
  SYNC;
  for (int d = 64; d > 0; d /= 2) {
    if (TX < d) s[TX] = fmax(s[TX], s[TX + d]);
    SYNC;
  }
  most = s[0];
  SYNC;
  for (int i = TX; i < n; i += 128) sum += EXP(a[BX * n + i] - most);
  s[TX] = sum;
  SYNC;
  for (int d = 64; d > 0; d /= 2) {
    if (TX < d) s[TX] += s[TX + d];
    SYNC;
  }
  for (int i = TX; i < n; i += 128) o[BX * n + i] = EXP(a[BX * n + i] - most) / s[0];
}
K(mandel) {
  float cx = (BX * 16 + TX) * 3.f / n - 2, cy = (BY * 16 + TY) * 3.f / n - 1.5f, x = 0, y = 0;
  int turns = 0;
  for (; turns < 100 && x * x + y * y < 4; turns++) {
    float next = x * x - y * y + cx;
    y = 2 * x * y + cy, x = next;
  }
  o[(BY * 16 + TY) * n + BX * 16 + TX] = turns;
}
K(gather) {
  int i = BX * 256 + TX;
  o[i] = a[(int)(b[i] * 60000)] + a[(int)(a[i] * 60000)];
}
// Rows of a sparse matrix, of different lengths.
K(sparse) {
  int row = BX * 256 + TX, length = 4 + (int)(b[row] * 12);
  float sum = 0;
  for (int j = row * 16; j < row * 16 + length; j++) sum += a[j] * b[(int)(a[j] * n)];
  o[row] = sum;
}
// The nearest of 32 centres, for points of four numbers each.
K(nearest) {
  int i = BX * 256 + TX, best = 0;
  float least = 1e30f;
  for (int c = 0; c < n; c++) {
    float distance = 0;
    for (int d = 0; d < 4; d++) distance += (a[i * 4 + d] - b[c * 4 + d]) * (a[i * 4 + d] - b[c * 4 + d]);
    if (distance < least) least = distance, best = c;
  }
  o[i] = best;
}
// An index that is taken apart by division.
K(flat) {
  int i = BX * 256 + TX, x = i % n, y = i / n;
  if (x > 0 && x < n - 1 && y > 0 && y < n - 1) o[y * n + x] = a[y * n + x - 1] + a[y * n + x + 1] + b[i - n];
  else if (y < n) o[i] = 0;
}
// An insertion sort of a thread's own array.
K(median) {
  int i = BX * 256 + TX;
  float own[9];
  for (int j = 0; j < n; j++) {
    float value = a[i + j];
    int k = j;
    for (; k > 0 && own[k - 1] > value; k--) own[k] = own[k - 1];
    own[k] = value;
  }
  o[i] = own[n / 2];
}
// Blocks of 8 by 8.
K(small) {
  int x = BX * 8 + TX, y = BY * 8 + TY;
  if (x > 0 && y > 0) o[y * n + x] = a[y * n + x] - a[y * n + x - 1] * b[(y - 1) * n + x];
  else o[y * n + x] = 0;
}
// A row for each thread.
K(matvec) {
  int row = BX * 128 + TX;
  float sum = 0;
  for (int k = 0; k < n; k++) sum += a[row * n + k] * b[k];
  o[row] = sum;
}
#else
const int N = 1 << 20;
const Case cases[] = {{F(halo), 64, 64, 16, 16, 1024, N},
                      {F(blur), 16, 64, 32, 8, 512, N / 4},
                      {F(bitonic), 512, 1, 256, 1, 256, N / 8},
                      {F(softmax), 1000, 1, 128, 1, 1000, 1000000},
                      {F(mandel), 32, 32, 16, 16, 512, N / 4},
                      {F(gather), N / 256, 1, 256, 1, N, N},
                      {F(sparse), 256, 1, 256, 1, 60000, N / 16},
                      {F(nearest), 512, 1, 256, 1, 32, N / 8},
                      {F(flat), 3907, 1, 256, 1, 1000, 1000000},
                      {F(median), 512, 1, 256, 1, 9, N / 8},
                      {F(small), 128, 128, 8, 8, 1024, N},
                      {F(matvec), 8, 1, 128, 1, 1000, 1024}};
#endif
