//! The protocol: matching, eager and rendezvous transfers, credits, RMA and atomics.
