oarlock_sources(apply_rows.cpp checks.cpp distinct_ids.cpp merge.cpp selected_rows.cpp tables.cpp)
