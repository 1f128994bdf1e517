from rebair_sdk.cli import main

main()
