/* Calls each topic of the C API once or twice, on values that are easy to work out. */

#include <math.h>

#include "expect.h"

#define VECTOR(array) \
  (&(oarlock_view[]){oarlock_vector(array, OARLOCK_F32, sizeof(array) / sizeof(float))}[0])
#define MATRIX(array, rows, columns) (&(oarlock_view[]){oarlock_matrix(array, OARLOCK_F32, rows, columns)}[0])
#define STACK(array, ...) \
  (&(oarlock_view[]){oarlock_array(array, OARLOCK_F32, 3, (int64_t[]){__VA_ARGS__})}[0])

static const float square[] = {1, 2, 3, 4};
static const int64_t starts[] = {0, 1, 2};
static const oarlock_offsets two_rows = {starts, 2};

static void test_products(void) {
  float c[4] = {0}, y[2] = {0};
  const oarlock_view *a = MATRIX(square, 2, 2), *out = MATRIX(c, 2, 2);
  oarlock_prepared_product* product;
  SUCCEEDS(oarlock_prepared_product_create(a, a, out, NULL, NULL, &product));
  SUCCEEDS(oarlock_prepared_product_run(product, square, (float[]){0, 1, 1, 0}, c));
  oarlock_prepared_product_free(product);
  HOLDS(c, 2, 1, 4, 3);
  SUCCEEDS(oarlock_grouped_gemm(&(oarlock_gemm_arguments){*a, *a, *out, 2, 1}, 1, NULL));
  HOLDS(c, 16, 21, 34, 47);
  SUCCEEDS(oarlock_ragged_scores(a, two_rows, a, two_rows, VECTOR(y), NULL, NULL));
  HOLDS(y, 5, 25);
  SUCCEEDS(oarlock_ragged_combine(VECTOR(y), two_rows, a, two_rows, out, NULL, NULL));
  HOLDS(c, 5, 10, 75, 100);
  REFUSES(oarlock_grouped_gemm(NULL, 1, NULL), OARLOCK_INVALID_ARGUMENT, "products is NULL");
}

static void test_layers(void) {
  static int64_t memory[64];
  float y[4] = {0}, z[4] = {0};
  const oarlock_view* x = MATRIX(square, 2, 2);
  oarlock_weight *weight, *borrowed;
  oarlock_layout layout;
  size_t bytes;
  SUCCEEDS(oarlock_packed_layout(x, NULL, NULL, &layout));
  SUCCEEDS(oarlock_packed_size(&layout, &bytes));
  SUCCEEDS(oarlock_pack_into(x, memory, bytes, NULL, NULL, &weight));
  SUCCEEDS(oarlock_weight_borrow(memory, bytes, &layout, &borrowed));
  const oarlock_linear_layer layers[] = {{weight, MATRIX(y, 2, 2), NULL}, {borrowed, MATRIX(z, 2, 2), NULL}};
  SUCCEEDS(oarlock_multi_linear(x, layers, 2, NULL));
  HOLDS(z, 5, 11, 11, 25);
  oarlock_gated_options gated = OARLOCK_GATED_OPTIONS_INIT;
  gated.activation = OARLOCK_ACTIVATION_RELU;
  SUCCEEDS(oarlock_gated_linear(x, weight, borrowed, MATRIX(y, 2, 2), &gated, NULL));
  HOLDS(y, 25, 121, 121, 625);
  SUCCEEDS(oarlock_linear_transposed(x, weight, MATRIX(y, 2, 2), NULL, NULL));
  HOLDS(y, 7, 10, 15, 22);
  REFUSES(oarlock_repack(x, borrowed, NULL), OARLOCK_READ_ONLY, "borrowed");
  oarlock_weight_free(borrowed);
  oarlock_weight_free(weight);

  oarlock_pack_options packing = OARLOCK_PACK_OPTIONS_INIT;
  oarlock_linear_options options = OARLOCK_LINEAR_OPTIONS_INIT;
  packing.storage = OARLOCK_STORAGE_INT16;
  options.arithmetic = OARLOCK_ARITHMETIC_INT16;
  SUCCEEDS(oarlock_pack(x, &packing, NULL, &weight));
  SUCCEEDS(oarlock_ragged_linear(x, two_rows, (const oarlock_weight*[]){weight, weight}, MATRIX(y, 2, 2),
                                 &options, NULL));
  EXPECT(fabsf(y[3] - 25) < 1e-3);
  SUCCEEDS(oarlock_unpack_quantized(weight, NULL, MATRIX(y, 2, 1), NULL, NULL, NULL));
  EXPECT(y[1] == 4.0F / 32767);
  oarlock_weight_free(weight);
}

static void test_gguf_in_memory(void) {
  /* One block of Q8_0, with a scale of 2. */
  const unsigned char block[34] = {0x00, 0x40, 5, 0xFF};
  unsigned char back[34] = {0};
  float values[32] = {0};
  oarlock_layout layout;
  oarlock_weight* weight;
  SUCCEEDS(oarlock_gguf_layout(8, 1, 32, &layout));
  EXPECT(layout.storage == OARLOCK_STORAGE_INT8);
  REFUSES(oarlock_gguf_layout(19, 1, 256, &layout), OARLOCK_UNSUPPORTED, "type 19");
  SUCCEEDS(oarlock_pack_gguf(8, 1, 32, block, sizeof block, NULL, 0, NULL, &weight));
  SUCCEEDS(oarlock_unpack(weight, MATRIX(values, 1, 32), NULL));
  EXPECT(values[0] == 10 && values[1] == -2);
  SUCCEEDS(oarlock_unpack_gguf(weight, 8, back, sizeof back, NULL));
  EXPECT(memcmp(back, block, sizeof block) == 0);
  oarlock_weight_free(weight);
}

static void test_attention_and_rows(void) {
  const float zeros[4] = {0};
  float out[4] = {0}, each[2] = {0};
  const oarlock_view *q = STACK(zeros, 1, 2, 2), *kv = STACK(square, 1, 2, 2), *y = STACK(out, 1, 2, 2);
  oarlock_attention_options options = OARLOCK_ATTENTION_OPTIONS_INIT;
  options.causal = 1;
  SUCCEEDS(oarlock_attention(q, kv, kv, y, &options, NULL));
  HOLDS(out, 1, 2, 2, 3);
  const oarlock_view rows = oarlock_vector((int32_t[]){1, 0}, OARLOCK_I32, 2);
  const oarlock_view ranges = oarlock_matrix((int32_t[]){0, 1, 1, 2}, OARLOCK_I32, 2, 2);
  options.causal = 0;
  options.key_rows = &rows;
  options.key_ranges = &ranges;
  SUCCEEDS(oarlock_attention(q, kv, kv, y, &options, NULL));
  HOLDS(out, 3, 4, 1, 2);
  oarlock_cache* cache;
  SUCCEEDS(oarlock_cache_create(1, 2, 3, OARLOCK_STORAGE_F16, &cache));
  SUCCEEDS(oarlock_cache_append(cache, kv, kv, NULL));
  REFUSES(oarlock_cache_append(cache, kv, kv, NULL), OARLOCK_OUT_OF_RANGE, "full");
  EXPECT(oarlock_cache_size(cache) == 2);
  SUCCEEDS(oarlock_cached_attention(q, (const oarlock_cache*[]){cache}, 1, y, NULL, NULL));
  HOLDS(out, 2, 3, 2, 3);
  oarlock_cache_free(cache);

  oarlock_norm_options norm = OARLOCK_NORM_OPTIONS_INIT;
  norm.eps = 0;
  SUCCEEDS(oarlock_layer_norm(kv, NULL, NULL, y, &norm, NULL));
  HOLDS(out, -1, 1, -1, 1);
  SUCCEEDS(oarlock_softmax(q, y, -1, NULL));
  HOLDS(out, 0.5F, 0.5F, 0.5F, 0.5F);
  SUCCEEDS(oarlock_sum(MATRIX(square, 2, 2), VECTOR(each), 0, NULL));
  HOLDS(each, 4, 6);
  const oarlock_view positions = oarlock_vector(starts, OARLOCK_I64, 2);
  SUCCEEDS(oarlock_rope(kv, &positions, y, NULL, NULL));
  EXPECT(out[0] == 1 && fabs(out[2] + 1.744977) < 1e-5); /* 3 cos 1 - 4 sin 1 */
}

static void test_a_sliding_cache_in_a_ragged_call(void) {
  const float zeros[6] = {0}, values[] = {127, 254, 508}, sink[] = {0};
  const int64_t cuts[] = {0, 2, 3};
  const oarlock_offsets offsets = {cuts, 2};
  float out[3] = {0};
  oarlock_cache_options sliding = OARLOCK_CACHE_OPTIONS_INIT;
  sliding.value_size = 1;
  sliding.window = 2;
  oarlock_cache* caches[2];
  SUCCEEDS(oarlock_cache_create_with(1, 2, 3, OARLOCK_STORAGE_INT8, &sliding, &caches[0]));
  SUCCEEDS(oarlock_cache_clone(caches[0], &caches[1]));
  const oarlock_view* rows = STACK(zeros, 3, 1, 2);
  for (int step = 0; step < 2; ++step)
    SUCCEEDS(oarlock_ragged_append(caches, 2, rows, STACK(values, 3, 1, 1), offsets, NULL));
  EXPECT(oarlock_cache_size(caches[0]) == 4 && oarlock_cache_start(caches[0]) == 1);
  oarlock_attention_options options = OARLOCK_ATTENTION_OPTIONS_INIT;
  options.causal = 1;
  options.softcap = 50;
  options.sinks = VECTOR(sink);
  options.arithmetic = OARLOCK_ARITHMETIC_INT16;
  SUCCEEDS(oarlock_ragged_cached_attention(rows, offsets, (const oarlock_cache*[]){caches[0], caches[1]}, 2,
                                           STACK(out, 3, 1, 1), &options, NULL));
  EXPECT(fabs(out[0] - 127.0) < 0.01 && fabs(out[1] - 127.0) < 0.01 && fabs(out[2] - 1016.0 / 3) < 0.01);
  oarlock_cache_free(caches[0]);
  oarlock_cache_free(caches[1]);
}

static void test_nothing_given_is_ignored_or_mistaken(void) {
  const float keys[] = {0, 1000}, values[] = {0, 1}, one[] = {1};
  float out[1] = {0}, x[4] = {0};
  oarlock_attention_options options = OARLOCK_ATTENTION_OPTIONS_INIT;
  const oarlock_view *q = MATRIX(one, 1, 1), *k = MATRIX(keys, 2, 1), *v = MATRIX(values, 2, 1);
  options.scale = 0.001;
  SUCCEEDS(oarlock_attention(q, k, v, MATRIX(out, 1, 1), &options, NULL));
  EXPECT(fabs(out[0] - 1 / (1 + exp(-1))) < 1e-6);
  options.scale = 0;
  options.has_scale = 1;
  SUCCEEDS(oarlock_attention(q, k, v, MATRIX(out, 1, 1), &options, NULL));
  HOLDS(out, 0.5F);

  oarlock_cache* cache;
  oarlock_weight* weight;
  const oarlock_view* a = MATRIX(square, 2, 2);
  oarlock_pack_options packing = OARLOCK_PACK_OPTIONS_INIT;
  for (int dtype = OARLOCK_F32; dtype <= OARLOCK_BOOL; ++dtype) {
    REFUSES(oarlock_cache_create(1, 2, 3, dtype, &cache), OARLOCK_INVALID_ARGUMENT, "OARLOCK_STORAGE_");
    packing.storage = dtype;
    REFUSES(oarlock_pack(a, &packing, NULL, &weight), OARLOCK_INVALID_ARGUMENT, "OARLOCK_STORAGE_");
  }
  packing.storage = OARLOCK_ARITHMETIC_INT8;
  REFUSES(oarlock_pack(a, &packing, NULL, &weight), OARLOCK_INVALID_ARGUMENT, "OARLOCK_STORAGE_");
  const oarlock_view mistaken = oarlock_matrix(square, OARLOCK_STORAGE_F32, 2, 2);
  REFUSES(oarlock_pack(&mistaken, NULL, NULL, &weight), OARLOCK_INVALID_ARGUMENT, "dtype");

  oarlock_linalg_options solving = OARLOCK_LINALG_OPTIONS_INIT;
  solving.trans = OARLOCK_TRANS_TRANSPOSE;
  REFUSES(oarlock_solve(a, a, MATRIX(x, 2, 2), &solving, NULL), OARLOCK_INVALID_ARGUMENT, "trans");
}

static void test_vectors_and_sparse_rows(void) {
  float y[4] = {0}, values[2] = {0};
  double dot;
  SUCCEEDS(oarlock_square(VECTOR(square), VECTOR(y), NULL));
  SUCCEEDS(oarlock_axpy(-2, VECTOR(square), VECTOR(y), NULL));
  HOLDS(y, -1, 0, 3, 8);
  SUCCEEDS(oarlock_dot(VECTOR(square), VECTOR(y), NULL, &dot));
  EXPECT(dot == 40);

  int64_t ids[4] = {0};
  const oarlock_selected_rows input = {4, oarlock_vector((int64_t[]){3, 0, 3, 3}, OARLOCK_I64, 4),
                                       *MATRIX(square, 4, 1)};
  oarlock_selected_rows merged = {0, oarlock_vector(ids, OARLOCK_I64, 4), *MATRIX(values, 1, 1)};
  REFUSES(oarlock_merge(&input, 1, &merged, NULL), OARLOCK_SHAPE_MISMATCH, "2 distinct ids");
  merged.values.shape[0] = 2;
  SUCCEEDS(oarlock_merge(&input, 1, &merged, NULL));
  SUCCEEDS(oarlock_add_to(&merged, MATRIX(y, 4, 1), 10, NULL));
  HOLDS(y, 19, 0, 3, 88);
}

static void test_decompositions_and_the_machine(void) {
  const float stack[] = {4, 0, 0, 9, 1, 1, 1, 1};
  float out[8] = {0}, values[4] = {0};
  int32_t status[2] = {0};
  const oarlock_view statuses = oarlock_vector(status, OARLOCK_I32, 2), *a = STACK(stack, 2, 2, 2);
  REFUSES(oarlock_inv(a, STACK(out, 2, 2, 2), NULL, NULL), OARLOCK_NUMERICAL, "singular");
  oarlock_linalg_options options = OARLOCK_LINALG_OPTIONS_INIT;
  options.status = &statuses;
  SUCCEEDS(oarlock_cholesky(a, STACK(out, 2, 2, 2), &options, NULL));
  EXPECT(out[3] == 3 && status[0] == OARLOCK_MATRIX_OK && status[1] == OARLOCK_MATRIX_NOT_POSITIVE_DEFINITE);
  SUCCEEDS(oarlock_svdvals(a, MATRIX(values, 2, 2), NULL, NULL));
  EXPECT(values[0] == 9 && fabsf(values[2] - 2) < 1e-6);

  oarlock_cpu cpu;
  oarlock_backend backend;
  SUCCEEDS(oarlock_cpu_info(&cpu));
  SUCCEEDS(oarlock_set_num_threads(3));
  EXPECT(cpu.usable_cpus > 0 && oarlock_num_threads() == 3);
  REFUSES(oarlock_backend_info("/no/such/library.so", &backend), OARLOCK_UNAVAILABLE, "/no/such");
}

static void test_experts(void) {
  float x[] = {1, 2}, one[] = {1, 0, 0, 1}, two[] = {0, 2, 2, 0}, logits[] = {0.5F, 2}, scores[2], each[4],
        y[2];
  int64_t indices[2];
  oarlock_weight *first, *second;
  SUCCEEDS(oarlock_pack(MATRIX(one, 2, 2), NULL, NULL, &first));
  SUCCEEDS(oarlock_pack(MATRIX(two, 2, 2), NULL, NULL, &second));
  const oarlock_weight* const stack[] = {first, second};
  const oarlock_view chosen = oarlock_vector(indices, OARLOCK_I64, 2);
  SUCCEEDS(oarlock_top_k(VECTOR(logits), VECTOR(scores), &chosen, NULL));
  SUCCEEDS(oarlock_indexed_linear(VECTOR(x), stack, 2, &chosen, MATRIX(each, 2, 2), NULL, NULL));
  HOLDS(each, 4, 2, 1, 2);
  oarlock_expert_options options = OARLOCK_EXPERT_OPTIONS_INIT;
  const oarlock_clamped_gate clamp = {3, 0, 1};
  options.clamp = &clamp;
  SUCCEEDS(oarlock_gated_experts(VECTOR(x), stack, stack, stack, 2, &chosen, VECTOR(scores), VECTOR(y),
                                 &options, NULL));
  HOLDS(y, 12.5F, 25.5F);
  REFUSES(oarlock_indexed_linear(VECTOR(x), stack, 1, &chosen, MATRIX(each, 2, 2), NULL, NULL),
          OARLOCK_OUT_OF_RANGE, "1 experts");
  oarlock_weight_free(first);
  oarlock_weight_free(second);
}

static void test_convolution(void) {
  float x[] = {1, 2, 3, 4}, kernel[] = {1, 10}, y[2], spread[4], pooled[2];
  const int64_t one[] = {1}, none[] = {0};
  const oarlock_view image = {
      .data = x, .dtype = OARLOCK_F32, .rank = 3, .shape = {1, 1, 4}, .strides = {4, 4, 1}};
  oarlock_view taps = image, out = image, up = image, small = image;
  taps.data = kernel, out.data = y, up.data = spread, small.data = pooled;
  taps.shape[2] = out.shape[2] = small.shape[2] = 2;
  oarlock_weight *weight, *back;
  oarlock_convolution_pack_options packing = OARLOCK_CONVOLUTION_PACK_OPTIONS_INIT;
  SUCCEEDS(oarlock_pack_convolution(&taps, NULL, NULL, &weight));
  packing.transposed = 1;
  SUCCEEDS(oarlock_pack_convolution(&taps, &packing, NULL, &back));
  oarlock_layout layout;
  SUCCEEDS(oarlock_weight_layout(back, &layout));
  EXPECT(layout.kernel[0] == 2 && layout.kernel[1] == 0 && layout.groups == 1 && layout.is_transposed);

  oarlock_convolution_options options = OARLOCK_CONVOLUTION_OPTIONS_INIT;
  options.stride[0] = 2;
  options.padding[0] = 1;
  options.end_padding = none;
  int64_t shape[5];
  size_t rank = 0;
  SUCCEEDS(oarlock_unpacked_shape(back, shape, &rank));
  EXPECT(rank == 3 && shape[2] == 2);
  SUCCEEDS(oarlock_convolution_shape(image.shape, 3, weight, &options, shape));
  EXPECT(shape[2] == 2);
  SUCCEEDS(oarlock_convolution(&image, weight, &out, &options, NULL));
  HOLDS(y, 10, 32);
  options.padding[0] = 0;
  SUCCEEDS(oarlock_convolution_transposed(&out, back, &up, &options, NULL));
  HOLDS(spread, 10, 100, 32, 320);
  REFUSES(oarlock_convolution(&image, weight, &out, NULL, NULL), OARLOCK_SHAPE_MISMATCH, "[1, 1, 3]");

  oarlock_pool_options window = OARLOCK_POOL_OPTIONS_INIT;
  window.kernel[0] = 2;
  SUCCEEDS(oarlock_max_pool(&image, &small, &window, NULL));
  HOLDS(pooled, 2, 4);
  SUCCEEDS(oarlock_average_pool(&image, &small, &window, NULL));
  HOLDS(pooled, 1.5F, 3.5F);
  window.stride = one;
  SUCCEEDS(oarlock_pool_shape(image.shape, 3, &window, shape));
  EXPECT(shape[2] == 3);
  oarlock_weight_free(weight);
  oarlock_weight_free(back);
}

int main(void) {
  test_products();
  test_layers();
  test_experts();
  test_convolution();
  test_gguf_in_memory();
  test_attention_and_rows();
  test_a_sliding_cache_in_a_ragged_call();
  test_nothing_given_is_ignored_or_mistaken();
  test_vectors_and_sparse_rows();
  test_decompositions_and_the_machine();
  return failures;
}
