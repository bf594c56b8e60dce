/* Oarlock's C API, in C99. docs/c-api.md describes it, and the C++ headers describe each operation. */
#ifndef OARLOCK_OARLOCK_H
#define OARLOCK_OARLOCK_H

#include "oarlock/c/attention.h"
#include "oarlock/c/convolution.h"
#include "oarlock/c/core.h"
#include "oarlock/c/experts.h"
#include "oarlock/c/layers.h"
#include "oarlock/c/linalg.h"
#include "oarlock/c/machine.h"
#include "oarlock/c/models.h"
#include "oarlock/c/products.h"
#include "oarlock/c/rows.h"
#include "oarlock/c/sparse.h"
#include "oarlock/c/vectors.h"
#include "oarlock/c/weights.h"

#endif
