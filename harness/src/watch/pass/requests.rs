//! Records the requests that a server gets, and sends them again. They are kept in memory only.

use std::{
    collections::HashMap,
    io::{self, Read, Write},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream},
    thread,
    time::Duration,
};

/// No more of what clients send is kept.
const MAX_BYTES: usize = 256 << 20;
const MAX_HEADERS: usize = 128;
const RETRY: Duration = Duration::from_millis(100);

/// What one connection carried between two answers. Times count the server's reads and writes.
#[derive(Default)]
struct Exchange {
    request: Vec<u8>,
    answer_len: usize,
    start: usize,
    end: usize,
}

#[derive(Default)]
pub(super) struct Traffic {
    /// Where the server listens.
    pub address: Option<String>,
    exchanges: Vec<Exchange>,
    /// The latest exchange of each connection.
    open: HashMap<u64, usize>,
    clock: usize,
    bytes: usize,
}

/// A request that may compute something, and that ends its connection.
pub(super) struct Request {
    bytes: Vec<u8>,
    answer_len: usize,
    start: usize,
    end: usize,
}

impl Exchange {
    /// `None` for what is no whole HTTP request, or only looks something up.
    fn request(&self) -> Option<Request> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Request::new(&mut headers);
        let httparse::Status::Complete(len) = head.parse(&self.request).ok()? else { return None };
        let mut bytes = format!("POST {} HTTP/1.1\r\nConnection: close\r\n", head.path?).into_bytes();
        for header in head.headers.iter() {
            if !["connection", "expect"].iter().any(|name| header.name.eq_ignore_ascii_case(name)) {
                bytes.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
            }
        }
        bytes.extend([b"\r\n", &self.request[len..]].concat());
        (head.method? == "POST").then_some(Request {
            bytes,
            answer_len: self.answer_len,
            start: self.start,
            end: self.end,
        })
    }
}

impl Traffic {
    pub fn received(&mut self, connection: u64, bytes: &[u8]) {
        /// The length of `HTTP/1.1 100 Continue`, after which the same request goes on.
        const INTERIM_LEN: usize = 25;
        self.clock += 1;
        self.bytes += bytes.len();
        if self.bytes > MAX_BYTES {
            return;
        }
        let unanswered = self.open.get(&connection).filter(|&&at| self.exchanges[at].answer_len <= INTERIM_LEN);
        let at = unanswered.copied().unwrap_or(self.exchanges.len());
        if at == self.exchanges.len() {
            self.exchanges.push(Exchange { start: self.clock, end: usize::MAX, ..Exchange::default() });
            self.open.insert(connection, at);
        }
        self.exchanges[at].request.extend(bytes);
    }

    pub fn sent(&mut self, connection: u64, len: usize) {
        self.clock += 1;
        if let Some(&at) = self.open.get(&connection) {
            self.exchanges[at].answer_len += len;
            self.exchanges[at].end = self.clock;
        }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.exchanges.iter().filter_map(Exchange::request).collect()
    }
}

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

/// `address` is where the rerun's own server listens.
fn connect(address: &str) -> io::Result<Box<dyn Stream>> {
    #[cfg(unix)]
    if address.parse::<SocketAddr>().is_err() {
        return Ok(Box::new(std::os::unix::net::UnixStream::connect(address)?));
    }
    let mut address = address.parse::<SocketAddr>().map_err(io::Error::other)?;
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    Ok(Box::new(TcpStream::connect(address)?))
}

impl Request {
    /// Asks again while the model loads. An answer that its client broke off is broken off again.
    fn send(&self, address: &str) -> io::Result<()> {
        const LOADING: &[u8] = b"HTTP/1.1 503";
        loop {
            let (mut stream, mut status) = (connect(address)?, [0; LOADING.len()]);
            // A server that refuses early does not read the rest.
            _ = stream.write_all(&self.bytes);
            stream.read_exact(&mut status)?;
            if status != LOADING {
                // Tokens that are forced have other probabilities, and times have other digits.
                let most = self.answer_len + self.answer_len / 4 + 4096;
                return io::copy(&mut stream.take(most as u64), &mut io::sink()).map(drop);
            }
            thread::sleep(RETRY);
        }
    }
}

/// Sends each request once those that had been answered before it have been again. Returns early if the server goes away.
pub(super) fn replay(requests: &[Request], address: &str) {
    thread::scope(|threads| {
        let mut running: Vec<(usize, thread::ScopedJoinHandle<io::Result<()>>)> = Vec::new();
        for request in requests {
            for (_, earlier) in running.extract_if(.., |(end, _)| *end < request.start) {
                if !matches!(earlier.join(), Ok(Ok(()))) {
                    return;
                }
            }
            running.push((request.end, threads.spawn(|| request.send(address))));
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn posts_are_kept_whole_and_in_order_and_other_traffic_is_not() {
        let mut traffic = Traffic::default();
        traffic.received(1, b"GET /health HTTP/1.1\r\n\r\n");
        traffic.sent(1, 200);
        traffic.received(
            1,
            b"POST /a HTTP/1.1\r\nConnection: keep-alive\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n",
        );
        traffic.sent(1, 25);
        traffic.received(2, b"\x16\x03\x01 a TLS handshake");
        traffic.received(1, b"{}");
        traffic.sent(1, 900);
        traffic.received(1, b"POST /b HTTP/1.1\r\n\r\n");
        let [first, second] = &traffic.requests()[..] else { panic!("two requests") };
        assert_eq!(first.bytes, b"POST /a HTTP/1.1\r\nConnection: close\r\nContent-Length: 2\r\n\r\n{}");
        assert!(first.end < second.start);
    }
}
