from greenpool_watchdog.main import main

main()
