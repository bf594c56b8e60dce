oarlock_sources(grouped.cpp layers.cpp linear.cpp matmul.cpp pack.cpp packed_rows.cpp prepared.cpp ragged.cpp route.cpp
                attention.cpp)
add_subdirectory(convolution)
add_subdirectory(experts)
add_subdirectory(rows)
add_subdirectory(sparse)
add_subdirectory(vector)
