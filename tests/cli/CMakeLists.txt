oarlock_pytest(command .)
