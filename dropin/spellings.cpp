// The other names under which programs call the standard routines.

#include "entry_points.hpp"

using namespace oarlock;

#define FORTRAN(name) name##_
OARLOCK_IN_BOTH_PRECISIONS(OARLOCK_FORTRAN_ROUTINES, FORTRAN, int)

// The wheels of SciPy, which scikit-learn calls through.
#define SCIPY_CBLAS(name) scipy_cblas_##name
#define SCIPY_FORTRAN(name) scipy_##name##_
OARLOCK_IN_BOTH_PRECISIONS(OARLOCK_CBLAS_ROUTINES, SCIPY_CBLAS, int)
OARLOCK_IN_BOTH_PRECISIONS(OARLOCK_FORTRAN_ROUTINES, SCIPY_FORTRAN, int)

// The wheels of NumPy 1.
#define CBLAS_64(name) cblas_##name##64_
#define FORTRAN_64(name) name##_64_
OARLOCK_IN_BOTH_PRECISIONS(OARLOCK_CBLAS_ROUTINES, CBLAS_64, std::int64_t)
OARLOCK_IN_BOTH_PRECISIONS(OARLOCK_FORTRAN_ROUTINES, FORTRAN_64, std::int64_t)

// The wheels of NumPy 2.
#define SCIPY_CBLAS_64(name) scipy_cblas_##name##64_
#define SCIPY_FORTRAN_64(name) scipy_##name##_64_
OARLOCK_IN_BOTH_PRECISIONS(OARLOCK_CBLAS_ROUTINES, SCIPY_CBLAS_64, std::int64_t)
OARLOCK_IN_BOTH_PRECISIONS(OARLOCK_FORTRAN_ROUTINES, SCIPY_FORTRAN_64, std::int64_t)
