from diptych._program import main

main()
