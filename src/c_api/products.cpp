#include "c_api/arguments.hpp"
#include "oarlock/ragged.hpp"

using namespace oarlock;
using namespace oarlock::c_api;

struct oarlock_prepared_product {
  PreparedProduct value;
};

oarlock_status oarlock_gemm(const oarlock_view* a, const oarlock_view* b, const oarlock_view* c,
                            const oarlock_product_options* options, const oarlock_context* context) {
  return guarded("gemm", [&](const Arguments& take) {
    gemm(take.view("a", a), take.view("b", b), take.output("c", c), take.product_options(options),
         on(context));
  });
}

oarlock_status oarlock_matmul(const oarlock_view* a, const oarlock_view* b, const oarlock_view* c,
                              const oarlock_product_options* options, const oarlock_context* context) {
  return guarded("matmul", [&](const Arguments& take) {
    matmul(take.view("a", a), take.view("b", b), take.output("c", c), take.product_options(options),
           on(context));
  });
}

oarlock_status oarlock_gemv(const oarlock_view* a, const oarlock_view* x, const oarlock_view* y,
                            const oarlock_product_options* options, const oarlock_context* context) {
  return guarded("gemv", [&](const Arguments& take) {
    gemv(take.view("a", a), take.view("x", x), take.output("y", y), take.product_options(options),
         on(context));
  });
}

oarlock_status oarlock_matmul_shape(const oarlock_view* a, const oarlock_view* b, int32_t* rank,
                                    int64_t* shape) {
  return guarded("matmul_shape", [&](const Arguments& take) {
    int32_t& count = *take.given("rank", rank);
    const Dims found = matmul_shape(take.view("a", a).shape(), take.view("b", b).shape());
    std::ranges::copy(found, take.given("shape", shape));
    count = found.size();
  });
}

oarlock_status oarlock_grouped_gemm(const oarlock_gemm_arguments* products, size_t count,
                                    const oarlock_context* context) {
  return guarded("grouped_gemm", [&](const Arguments& take) {
    std::vector<GemmArguments> list;
    for (const oarlock_gemm_arguments& each : take.list("products", products, count))
      list.push_back({take.view("a", &each.a),
                      take.view("b", &each.b),
                      take.output("c", &each.c),
                      {each.alpha, each.beta}});
    grouped_gemm(list, on(context));
  });
}

oarlock_status oarlock_prepared_product_create(const oarlock_view* a, const oarlock_view* b,
                                               const oarlock_view* c, const oarlock_product_options* options,
                                               const oarlock_context* context,
                                               oarlock_prepared_product** product) {
  return guarded("prepared_product_create", [&](const Arguments& take) {
    auto*& result = take.result("the result", product);
    result = new oarlock_prepared_product{{take.view("a", a), take.view("b", b), take.output("c", c),
                                           take.product_options(options), on(context)}};
  });
}

oarlock_status oarlock_prepared_product_run(const oarlock_prepared_product* product, const void* a,
                                            const void* b, void* c) {
  return guarded("prepared_product_run",
                 [&](const Arguments& take) { take.given("product", product)->value.run(a, b, c); });
}

void oarlock_prepared_product_free(oarlock_prepared_product* product) { delete product; }

oarlock_status oarlock_ragged_matmul(const oarlock_view* x, oarlock_offsets offsets,
                                     const oarlock_view* matrices, const oarlock_view* y,
                                     const oarlock_product_options* options, const oarlock_context* context) {
  return guarded("ragged_matmul", [&](const Arguments& take) {
    ragged_matmul(take.view("x", x), take.offsets(offsets), take.view("matrices", matrices),
                  take.output("y", y), take.product_options(options), on(context));
  });
}

oarlock_status oarlock_ragged_scores_size(oarlock_offsets query_offsets, oarlock_offsets key_offsets,
                                          int64_t heads, int64_t* size) {
  return guarded("ragged_scores_size", [&](const Arguments& take) {
    *take.given("size", size) =
        ragged_scores_size(take.offsets(query_offsets), take.offsets(key_offsets), heads);
  });
}

oarlock_status oarlock_ragged_scores(const oarlock_view* queries, oarlock_offsets query_offsets,
                                     const oarlock_view* keys, oarlock_offsets key_offsets,
                                     const oarlock_view* scores, const oarlock_product_options* options,
                                     const oarlock_context* context) {
  return guarded("ragged_scores", [&](const Arguments& take) {
    ragged_scores(take.view("queries", queries), take.offsets(query_offsets), take.view("keys", keys),
                  take.offsets(key_offsets), take.output("scores", scores), take.product_options(options),
                  on(context));
  });
}

oarlock_status oarlock_ragged_combine(const oarlock_view* scores, oarlock_offsets query_offsets,
                                      const oarlock_view* values, oarlock_offsets key_offsets,
                                      const oarlock_view* out, const oarlock_product_options* options,
                                      const oarlock_context* context) {
  return guarded("ragged_combine", [&](const Arguments& take) {
    ragged_combine(take.view("scores", scores), take.offsets(query_offsets), take.view("values", values),
                   take.offsets(key_offsets), take.output("out", out), take.product_options(options),
                   on(context));
  });
}
