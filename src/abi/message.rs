//! `fi_ops_msg`.

use super::{
    call::{buffer, forward, input, room, vector},
    transfer::{Context, Desc, Endpoint, How, In, Out, receive, send},
};
use crate::base::sys::{fi_addr_t, fi_msg, fi_ops_msg, iovec};

pub static OPS: fi_ops_msg = fi_ops_msg {
    size: size_of::<fi_ops_msg>(),
    recv: Some(recv),
    recvv: Some(recvv),
    recvmsg: Some(recvmsg),
    send: Some(send_plain),
    sendv: Some(sendv),
    sendmsg: Some(sendmsg),
    inject: Some(inject),
    senddata: Some(senddata),
    injectdata: Some(injectdata),
};

forward! {
    fn recv(ep: Endpoint, buf: Out, len: usize, _desc: Desc, from: fi_addr_t, context: Context) =>
        receive(ep, room(buf, len), from, None, How::plain(context));
    fn recvv(ep: Endpoint, iov: *const iovec, _desc: *mut Desc, count: usize, from: fi_addr_t,
             context: Context) =>
        receive(ep, vector(iov, count)?, from, None, How::plain(context));
    fn recvmsg(ep: Endpoint, msg: *const fi_msg, flags: u64) => {
        let msg = input(msg)?;
        let how = How::flagged(msg.context, flags, 0);
        receive(ep, vector(msg.msg_iov, msg.iov_count)?, msg.addr, None, how)
    };

    fn send_plain(ep: Endpoint, buf: In, len: usize, _desc: Desc, to: fi_addr_t, context: Context) =>
        send(ep, buffer(buf, len)?, to, None, How::plain(context));
    fn senddata(ep: Endpoint, buf: In, len: usize, _desc: Desc, data: u64, to: fi_addr_t,
                context: Context) =>
        send(ep, buffer(buf, len)?, to, None, How::plain(context).with_data(data));
    fn sendv(ep: Endpoint, iov: *const iovec, _desc: *mut Desc, count: usize, to: fi_addr_t,
             context: Context) =>
        send(ep, vector(iov, count)?, to, None, How::plain(context));
    fn sendmsg(ep: Endpoint, msg: *const fi_msg, flags: u64) => {
        let msg = input(msg)?;
        let how = How::flagged(msg.context, flags, msg.data);
        send(ep, vector(msg.msg_iov, msg.iov_count)?, msg.addr, None, how)
    };
    fn inject(ep: Endpoint, buf: In, len: usize, to: fi_addr_t) =>
        send(ep, buffer(buf, len)?, to, None, How::inject());
    fn injectdata(ep: Endpoint, buf: In, len: usize, data: u64, to: fi_addr_t) =>
        send(ep, buffer(buf, len)?, to, None, How::inject().with_data(data));
}
