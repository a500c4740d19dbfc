from gnnpolicy_runtime.simulation import main

main()
