"""`run(executor=...)`: splits on other threads, processes or machines, and one commit."""
