// The arithmetic that HIP's vector types have, member by member. As templates, these give way to a
// program's own operators.
#pragma once
#include <type_traits>

#define DAVIT_WHERE(V, Result) typename std::enable_if<V::__davit_members != 0, Result>::type
#define DAVIT_OPERAND(V, T)                                                                        \
  typename std::enable_if<std::is_same<V, T>::value || std::is_arithmetic<T>::value>::type * =     \
      nullptr

template <class V>
DAVIT_ANYWHERE auto __davit_member(const V &vector, int i) -> DAVIT_WHERE(V, decltype(V::x)) {
  return vector[i];
}
template <class T>
DAVIT_ANYWHERE typename std::enable_if<std::is_arithmetic<T>::value, T>::type
__davit_member(T scalar, int) {
  return scalar;
}

#define DAVIT_VECTOR_OPERATOR(sign)                                                                \
  template <class V, class T, DAVIT_OPERAND(V, T)>                                                 \
  DAVIT_ANYWHERE DAVIT_WHERE(V, V &) operator sign## = (V & left, const T &right) {                \
    for (int i = 0; i < V::__davit_members; i++)                                                   \
      left[i] sign## = (decltype(V::x))__davit_member(right, i);                                   \
    return left;                                                                                   \
  }                                                                                                \
  template <class V, class T, DAVIT_OPERAND(V, T)>                                                 \
  DAVIT_ANYWHERE DAVIT_WHERE(V, V) operator sign(V left, const T &right) {                         \
    return left sign## = right;                                                                    \
  }                                                                                                \
  template <class T, class V,                                                                      \
            typename std::enable_if<std::is_arithmetic<T>::value>::type * = nullptr>               \
  DAVIT_ANYWHERE DAVIT_WHERE(V, V) operator sign(T left, V right) {                                \
    for (int i = 0; i < V::__davit_members; i++) right[i] = (decltype(V::x))left sign right[i];    \
    return right;                                                                                  \
  }
DAVIT_VECTOR_OPERATOR(+)
DAVIT_VECTOR_OPERATOR(-)
DAVIT_VECTOR_OPERATOR(*)
DAVIT_VECTOR_OPERATOR(/)
DAVIT_VECTOR_OPERATOR(%)
DAVIT_VECTOR_OPERATOR(&)
DAVIT_VECTOR_OPERATOR(|)
DAVIT_VECTOR_OPERATOR(^)
DAVIT_VECTOR_OPERATOR(<<)
DAVIT_VECTOR_OPERATOR(>>)

template <class V> DAVIT_ANYWHERE DAVIT_WHERE(V, V) operator-(V vector) { return vector *= -1; }
template <class V> DAVIT_ANYWHERE DAVIT_WHERE(V, V) operator~(V vector) { return vector ^= -1; }
template <class V> DAVIT_ANYWHERE DAVIT_WHERE(V, bool) operator==(const V &left, const V &right) {
  for (int i = 0; i < V::__davit_members; i++)
    if (left[i] != right[i]) return false;
  return true;
}
template <class V> DAVIT_ANYWHERE DAVIT_WHERE(V, bool) operator!=(const V &left, const V &right) {
  return !(left == right);
}
