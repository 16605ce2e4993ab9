//! The limit grammar and policy language of ThrottleX.
