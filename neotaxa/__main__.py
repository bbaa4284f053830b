from neotaxa.cli import main

main()
