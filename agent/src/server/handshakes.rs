//! Bounds the connections that have not yet proved who they are.

use std::net::IpAddr;

use tokio::task::AbortHandle;

const MAX_PENDING: usize = 128;

/// When it is full, the source with the most handshakes loses its oldest, so stalled ones lock nobody out.
#[derive(Default)]
pub struct Handshakes(Vec<(IpAddr, AbortHandle)>);

impl Handshakes {
    pub fn begin(&mut self, source: IpAddr, handshake: impl Future<Output = ()> + Send + 'static) {
        self.0.retain(|(_, task)| !task.is_finished());
        if self.0.len() >= MAX_PENDING {
            let share = |place: &usize| self.0.iter().filter(|(source, _)| *source == self.0[*place].0).count();
            // Of equals `max_by_key` takes the last, which in reverse is the oldest.
            let place = (0..self.0.len()).rev().max_by_key(share).unwrap_or_default();
            self.0.remove(place).1.abort();
        }
        self.0.push((source, tokio::spawn(handshake).abort_handle()));
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    #[tokio::test]
    async fn a_flood_pushes_out_only_its_own_handshakes() {
        let (controller, flood) = (IpAddr::from([192, 0, 2, 1]), IpAddr::from([192, 0, 2, 2]));
        let mut handshakes = Handshakes::default();
        handshakes.begin(controller, pending());
        for _ in 0..2 * MAX_PENDING {
            handshakes.begin(flood, pending());
        }
        assert_eq!((handshakes.0.len(), handshakes.0[0].0), (MAX_PENDING, controller));
    }
}
