//! `fi_ops_tagged`.

use super::{
    call::{buffer, forward, input, room, vector},
    transfer::{Context, Desc, Endpoint, How, In, Out, receive, send},
};
use crate::base::sys::{FI_DISCARD, FI_PEEK, fi_addr_t, fi_msg_tagged, fi_ops_tagged, iovec};

pub static OPS: fi_ops_tagged = fi_ops_tagged {
    size: size_of::<fi_ops_tagged>(),
    recv: Some(trecv),
    recvv: Some(trecvv),
    recvmsg: Some(trecvmsg),
    send: Some(tsend),
    sendv: Some(tsendv),
    sendmsg: Some(tsendmsg),
    inject: Some(tinject),
    senddata: Some(tsenddata),
    injectdata: Some(tinjectdata),
};

forward! {
    fn trecv(ep: Endpoint, buf: Out, len: usize, _desc: Desc, from: fi_addr_t, tag: u64,
             ignore: u64, context: Context) =>
        receive(ep, room(buf, len), from, Some((tag, ignore)), How::plain(context));
    fn trecvv(ep: Endpoint, iov: *const iovec, _desc: *mut Desc, count: usize, from: fi_addr_t,
              tag: u64, ignore: u64, context: Context) =>
        receive(ep, vector(iov, count)?, from, Some((tag, ignore)), How::plain(context));
    fn trecvmsg(ep: Endpoint, msg: *const fi_msg_tagged, flags: u64) => {
        let msg = input(msg)?;
        // A peek or a discard places no bytes, so its buffer may be anything.
        let count = if flags & (FI_PEEK | FI_DISCARD) == 0 { msg.iov_count } else { 0 };
        let how = How::flagged(msg.context, flags, 0);
        receive(ep, vector(msg.msg_iov, count)?, msg.addr, Some((msg.tag, msg.ignore)), how)
    };

    fn tsend(ep: Endpoint, buf: In, len: usize, _desc: Desc, to: fi_addr_t, tag: u64,
             context: Context) =>
        send(ep, buffer(buf, len)?, to, Some(tag), How::plain(context));
    fn tsenddata(ep: Endpoint, buf: In, len: usize, _desc: Desc, data: u64, to: fi_addr_t, tag: u64,
                 context: Context) =>
        send(ep, buffer(buf, len)?, to, Some(tag), How::plain(context).with_data(data));
    fn tsendv(ep: Endpoint, iov: *const iovec, _desc: *mut Desc, count: usize, to: fi_addr_t,
              tag: u64, context: Context) =>
        send(ep, vector(iov, count)?, to, Some(tag), How::plain(context));
    fn tsendmsg(ep: Endpoint, msg: *const fi_msg_tagged, flags: u64) => {
        let msg = input(msg)?;
        let how = How::flagged(msg.context, flags, msg.data);
        send(ep, vector(msg.msg_iov, msg.iov_count)?, msg.addr, Some(msg.tag), how)
    };
    fn tinject(ep: Endpoint, buf: In, len: usize, to: fi_addr_t, tag: u64) =>
        send(ep, buffer(buf, len)?, to, Some(tag), How::inject());
    fn tinjectdata(ep: Endpoint, buf: In, len: usize, data: u64, to: fi_addr_t, tag: u64) =>
        send(ep, buffer(buf, len)?, to, Some(tag), How::inject().with_data(data));
}
