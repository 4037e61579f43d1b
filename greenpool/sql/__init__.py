"""What a statement is: its shape, and the facts that its parse tree gives. No I/O."""
