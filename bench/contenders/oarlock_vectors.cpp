#include "oarlock/oarlock.hpp"
#include "sparse_data.hpp"
#include "vector_data.hpp"

namespace bench {
namespace {

using namespace oarlock;

template <class T>
Trial vector_trial(const Case& wanted) {
  const auto data = std::make_shared<VectorData<T>>(wanted);
  const View a = view(data->a, {data->n});
  const View b = view(data->b, {data->n});
  const View y = view(data->y, {data->n});
  const std::map<std::string, std::function<void()>> ways{
      {"axpy", [=] { axpy(VectorData<T>::alpha, a, y); }},
      {"add", [=] { add(a, b, y); }},
      {"mul", [=] { mul(a, b, y); }},
      {"dot", [=, result = data->y] { *result = static_cast<T>(dot(a, b)); }},
      {"exp", [=] { exp(a, y); }}};
  return {{ways.at(data->operation)}, [data] { return data->error(); }};
}

Trial vector(const Case& wanted) {
  return wanted.word("type") == "f64" ? vector_trial<double>(wanted) : vector_trial<float>(wanted);
}

Trial sparse(const Case& wanted) {
  const auto data = std::make_shared<SparseData>(wanted);
  const SelectedRowsView input{data->height, view(data->ids),
                               view(data->values(), {data->count, data->width})};
  if (wanted.operation == "scatter") {
    const View table = view(data->table(), {data->height, data->width});
    return {{[=] {
              add_to(input, table, SparseData::alpha);
              ++data->scatters;
            }},
            [data] { return data->scatter_error(); }};
  }
  const auto merged = std::make_shared<SelectedRows>();
  return {{[=] {
            *merged = {};
            *merged = merge(input);
          }},
          [=] {
            return data->merge_error(merged->rows().data<Index>(), merged->values().data<float>(),
                                     merged->rows().size());
          }};
}

const Operation operations[] = {{"vector", vector}, {"merge", sparse}, {"scatter", sparse}};

}  // namespace
}  // namespace bench
