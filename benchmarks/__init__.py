"""Times ipqp and svr beside their peers, and checks every answer independently."""
