oarlock_sources(checks.cpp merge.cpp row_order.cpp selected_rows.cpp tables.cpp)
