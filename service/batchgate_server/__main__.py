from batchgate_server.cli import main

main(prog_name="batchgate")
