/* Loads a packed file and runs one of its layers on a row of ones, from C99.
 *
 *   packed_layer FILE WEIGHT BIAS
 */

#include <oarlock/oarlock.h>
#include <stdio.h>
#include <stdlib.h>

static void check(oarlock_status status) {
  if (status == OARLOCK_OK) return;
  fprintf(stderr, "%s\n", oarlock_last_error());
  exit(1);
}

int main(int count, char** arguments) {
  if (count != 4) {
    fprintf(stderr, "usage: packed_layer FILE WEIGHT BIAS\n");
    return 2;
  }
  oarlock_model* model;
  oarlock_weight* weight;
  oarlock_view bias;
  check(oarlock_load(arguments[1], NULL, &model));
  check(oarlock_model_weight(model, arguments[2], &weight));
  check(oarlock_model_tensor(model, arguments[3], &bias));

  const int64_t inputs = oarlock_weight_inputs(weight);
  const int64_t outputs = oarlock_weight_outputs(weight);
  float* row = malloc((size_t)(inputs + outputs) * sizeof(float));
  if (row == NULL) return 1;
  float* result = row + inputs;
  for (int64_t i = 0; i < inputs; ++i) row[i] = 1;

  const oarlock_view x = oarlock_matrix(row, OARLOCK_F32, 1, inputs);
  const oarlock_view y = oarlock_matrix(result, OARLOCK_F32, 1, outputs);
  oarlock_linear_options options = OARLOCK_LINEAR_OPTIONS_INIT;
  options.bias = &bias;
  options.activation = OARLOCK_ACTIVATION_RELU;
  check(oarlock_linear(&x, weight, &y, &options, NULL));

  for (int64_t o = 0; o < outputs && o < 8; ++o) printf("%g ", result[o]);
  printf("\n");
  free(row);
  oarlock_weight_free(weight);
  oarlock_model_free(model);
  return 0;
}
