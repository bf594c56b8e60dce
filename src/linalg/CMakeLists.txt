oarlock_sources(call.cpp cpu.cpp lanes.cpp matrix.cpp operations.cpp lapack/batch.cpp lapack/least_squares.cpp
                lapack/orthogonal.cpp lapack/systems.cpp lapack/worker.cpp lapack/work_sizes.cpp)
oarlock_sources(cuda/decompositions.cpp cuda/solver.cpp)
