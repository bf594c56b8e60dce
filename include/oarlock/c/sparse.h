/* Sparse rows. */
#ifndef OARLOCK_C_SPARSE_H
#define OARLOCK_C_SPARSE_H

#include "oarlock/c/weights.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Some rows of a table [height, width] whose other rows are zero. Ids may repeat, which means a sum. */
typedef struct oarlock_selected_rows {
  int64_t height;
  oarlock_view rows;   /* [count] i64 */
  oarlock_view values; /* [count, width] */
} oarlock_selected_rows;

/* `out` comes with room for the distinct ids, and its views are cut to their number. */
OARLOCK_C_API oarlock_status oarlock_merge(const oarlock_selected_rows* inputs, size_t count,
                                           oarlock_selected_rows* out, const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_average(const oarlock_selected_rows* inputs, size_t count,
                                             oarlock_selected_rows* out, const oarlock_context* context);

/* table += alpha·input */
OARLOCK_C_API oarlock_status oarlock_add_to(const oarlock_selected_rows* input, const oarlock_view* table,
                                            double alpha, const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_add_to_weight(const oarlock_selected_rows* input, oarlock_weight* table,
                                                   double alpha, const oarlock_context* context);
OARLOCK_C_API oarlock_status oarlock_to_dense(const oarlock_selected_rows* input, const oarlock_view* out,
                                              const oarlock_context* context);

/* oarlock_gather_rows for a table that is not packed. */
OARLOCK_C_API oarlock_status oarlock_gather_table_rows(const oarlock_view* table, const oarlock_view* ids,
                                                       const oarlock_view* out,
                                                       const oarlock_context* context);

enum { OARLOCK_UPDATE_ASSIGN, OARLOCK_UPDATE_SUBTRACT, OARLOCK_UPDATE_MULTIPLY, OARLOCK_UPDATE_DIVIDE };

OARLOCK_C_API oarlock_status oarlock_update_rows(int32_t update, const oarlock_selected_rows* input,
                                                 const oarlock_view* table, const oarlock_context* context);

#ifdef __cplusplus
}
#endif

#endif
