#include <unordered_map>

#include "sparse_data.hpp"
#include "vector_data.hpp"
#include "vendor.hpp"

namespace bench {
namespace {

template <class T>
auto* find_axpy() {
  return vendor_function<void(int, T, const T*, int, T*, int)>("cblas_" + prefix<T> + "axpy");
}

template <class T>
Trial vector_trial(const Case& wanted) {
  const auto data = std::make_shared<VectorData<T>>(wanted);
  const std::string& operation = data->operation;
  const int n = data->n;
  T *a = data->a, *b = data->b, *y = data->y;
  std::function<void()> way;
  if (operation == "axpy") {
    way = [=, call = find_axpy<T>()] { call(n, VectorData<T>::alpha, a, 1, y, 1); };
  } else if (operation == "dot") {
    way = [=, call = vendor_function<T(int, const T*, int, const T*, int)>("cblas_" + prefix<T> + "dot")] {
      *y = call(n, a, 1, b, 1);
    };
  } else if (operation == "exp") {
    // High accuracy, MKL's default, is the mode that matches our 1 ulp.
    if (auto* call = vendor_function<void(int, const T*, T*)>("v" + prefix<T> + "Exp"))
      way = [=] { call(n, a, y); };
  } else if (auto* call = vendor_function<void(int, const T*, const T*, T*)>(
                 "v" + prefix<T> + (operation == "add" ? "Add" : "Mul"))) {
    way = [=] { call(n, a, b, y); };
  }
  return way ? Trial{{way}, [data] { return data->error(); }} : Trial{};
}

Trial vector(const Case& wanted) {
  return wanted.word("type") == "f64" ? vector_trial<double>(wanted) : vector_trial<float>(wanted);
}

/// The ways to add a row: the library's axpy, and a loop that the compiler vectorises.
template <class Use>
std::vector<std::function<void()>> with_each_axpy(int width, const Use& use) {
  return {use([=, call = find_axpy<float>()](float alpha, const float* x, float* y) {
            call(width, alpha, x, 1, y, 1);
          }),
          use([=](float alpha, const float* __restrict x, float* __restrict y) {
#pragma omp simd
            for (int i = 0; i < width; ++i) y[i] += alpha * x[i];
          })};
}

Trial scatter(const Case& wanted) {
  const auto data = std::make_shared<SparseData>(wanted);
  const auto way = [&d = *data](auto axpy) {
    return [&d, axpy] {
      ++d.scatters;
      for (Index i = 0; i < d.count; ++i)
        axpy(SparseData::alpha, d.values() + i * d.width, d.table() + d.ids[i] * d.width);
    };
  };
  return {with_each_axpy(data->width, way), [data] { return data->scatter_error(); }};
}

/// As frameworks do it: sort the distinct ids, map each to its place, and add each row there.
Trial merge(const Case& wanted) {
  const auto data = std::make_shared<SparseData>(wanted);
  const auto rows = std::make_shared<std::vector<Index>>();
  const auto sums = std::make_shared<std::vector<float>>();
  const auto way = [=, &d = *data](auto axpy) {
    return [=, &d] {
      std::unordered_map<Index, Index> places;
      places.reserve(d.count);
      *rows = std::vector<Index>();
      *sums = std::vector<float>();
      for (const Index id : d.ids) {
        if (places.try_emplace(id).second) rows->push_back(id);
      }
      std::ranges::sort(*rows);
      for (Index place = 0; place < std::ssize(*rows); ++place) places[(*rows)[place]] = place;
      sums->resize(rows->size() * d.width);
      for (Index i = 0; i < d.count; ++i)
        axpy(1, d.values() + i * d.width, sums->data() + places[d.ids[i]] * d.width);
    };
  };
  return {with_each_axpy(data->width, way),
          [=] { return data->merge_error(rows->data(), sums->data(), std::ssize(*rows)); }};
}

const Operation operations[] = {{"vector", vector}, {"merge", merge}, {"scatter", scatter}};

}  // namespace
}  // namespace bench
