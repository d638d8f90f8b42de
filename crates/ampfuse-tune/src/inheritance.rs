//! Which of the keys that tuning changes a route takes from its upstream.

use std::collections::HashSet;

use ampfuse::Policy;
use ampfuse_config::Route;

/// The keys that a file sets on its routes, by upstream, route and key.
///
/// The configuration alone cannot tell a key that a route inherits from one that it sets to the same value.
#[derive(Debug, Default)]
pub struct RouteKeys(pub HashSet<[String; 3]>);

impl RouteKeys {
    /// `name` and `policy` are those of the route's upstream.
    pub fn inherited(&self, name: &str, policy: &Policy, route: &Route) -> Inherited {
        let is_unset = |key: &str| !self.0.contains(&[name.into(), route.pattern.to_string(), key.into()]);
        let own = &route.settings.policy;
        Inherited {
            trip: is_unset("trip") && own.trip() == policy.trip(),
            open_for: is_unset("open_for") && own.open_for() == policy.open_for(),
            half_open: is_unset("half_open") && own.half_open() == policy.half_open(),
            timeout: is_unset("timeout") && own.timeout() == policy.timeout(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Inherited {
    trip: bool,
    open_for: bool,
    half_open: bool,
    pub timeout: bool,
}

impl Inherited {
    /// A route's policy once its upstream's has become `upstream`.
    pub fn apply(self, route: &Policy, upstream: &Policy) -> Policy {
        let source = |is_inherited| if is_inherited { upstream } else { route };
        route
            .to_builder()
            .trip(source(self.trip).trip().clone())
            .open_for(source(self.open_for).open_for())
            .half_open(source(self.half_open).half_open())
            .timeout(source(self.timeout).timeout())
            .build()
            .expect("each key is valid by itself")
    }
}
