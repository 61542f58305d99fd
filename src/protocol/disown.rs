//! Lets go of the memory of a context that closes while its port stays open.

use super::{
    Engine, Host, Links, Operation, PeerId, ReporterId, Token, inbound::Landing, request::Purpose,
};
use crate::base::error::Error;

impl<H: Host> Engine<H> {
    /// Ends every use of the buffers of the operations that are reported to `closing`.
    ///
    /// Payloads that are on their way in are turned away. The other operations go on with copies of
    /// their memory, since peers expect them, and are reported to `heir`.
    ///
    /// Returns the peers whose copies there is no memory for. End their sessions at once.
    pub fn disown(
        &mut self,
        links: &mut impl Links,
        closing: ReporterId,
        heir: ReporterId,
    ) -> Vec<PeerId> {
        let inherit = |token: &mut Token| {
            let is_closing = token.reporter == closing;
            token.reporter = if is_closing { heir } else { token.reporter };
            is_closing
        };
        let mut uncopied = Vec::new();

        let requests = self.requests.ids_where(
            |request| matches!(request.purpose, Purpose::Local(token) if token.reporter == closing),
        );
        self.divert(links, Error::CANCELED, |landing| match landing {
            Landing::Receive(delivery) => delivery.token.reporter == closing,
            Landing::Reply(request) => requests.contains(request),
            _ => false,
        });
        for (id, request) in self.requests.iter_mut() {
            if let Purpose::Local(token) = &mut request.purpose
                && inherit(token)
                && !request.move_to_copy(links, id)
            {
                uncopied.push(request.peer);
            }
        }
        for (id, peer) in self.peers.iter_mut() {
            peer.session.unacknowledged.iter_mut().for_each(|token| _ = inherit(token));
            for queued in &mut peer.session.queue {
                if inherit(&mut queued.order.token) {
                    let operation = queued.operation();
                    match &[operation.payload, operation.result].map(|own| own.try_copy()) {
                        [Ok(payload), Ok(result)] => {
                            *queued = Operation { payload, result, ..operation }.into()
                        }
                        _ => uncopied.push(id),
                    }
                }
            }
        }
        uncopied
    }
}
