//! The serde form of a policy.
