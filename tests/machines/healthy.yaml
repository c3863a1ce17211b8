# Machines that must raise no alarm.

plain-server:
  from: [server, toolkit-in-use]
