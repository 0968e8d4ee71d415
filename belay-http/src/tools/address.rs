//! Which addresses a tool may be reached at: the public ones, and those granted to its target.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

/// The first match names the range.
const NOT_PUBLIC: [(IpNet, &str); 34] = [
    (v4([0, 0, 0], 8), "unspecified"),
    (v4([10, 0, 0], 8), "private"),
    (v4([100, 64, 0], 10), "shared"),
    (v4([127, 0, 0], 8), "loopback"),
    (v4([169, 254, 0], 16), "link-local"),
    (v4([172, 16, 0], 12), "private"),
    (v4([192, 0, 0], 24), "reserved"),
    (v4([192, 0, 2], 24), "documentation"),
    (v4([192, 88, 99], 24), "6to4"),
    (v4([192, 168, 0], 16), "private"),
    (v4([198, 18, 0], 15), "benchmarking"),
    (v4([198, 51, 100], 24), "documentation"),
    (v4([203, 0, 113], 24), "documentation"),
    (v4([224, 0, 0], 4), "multicast"),
    (v4([240, 0, 0], 4), "reserved"),
    (whole(Ipv6Addr::UNSPECIFIED, 128), "unspecified"),
    (whole(Ipv6Addr::LOCALHOST, 128), "loopback"),
    (v6([0, 0, 0], 96), "IPv4-compatible"),
    (whole(Ipv4Addr::UNSPECIFIED.to_ipv6_mapped(), 96), "IPv4-mapped"),
    (v6([0x64, 0xff9b, 0], 96), "NAT64"),
    (v6([0x64, 0xff9b, 1], 48), "NAT64"),
    (v6([0x2001, 0, 0], 32), "Teredo"),
    (v6([0x2001, 0, 0], 23), "reserved"),
    (v6([0x2001, 0xdb8, 0], 32), "documentation"),
    (v6([0x2002, 0, 0], 16), "6to4"),
    (v6([0x3fff, 0, 0], 20), "documentation"),
    (v6([0xfc00, 0, 0], 7), "private"),
    (v6([0xfe80, 0, 0], 10), "link-local"),
    (v6([0xfec0, 0, 0], 10), "site-local"),
    (v6([0xff00, 0, 0], 8), "multicast"),
    // All else that is outside 2000::/3.
    (v6([0, 0, 0], 3), "reserved"),
    (v6([0x4000, 0, 0], 2), "reserved"),
    (v6([0x8000, 0, 0], 2), "reserved"),
    (v6([0xc000, 0, 0], 2), "reserved"),
];

const fn v4([a, b, c]: [u8; 3], bits: u8) -> IpNet {
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, 0), bits))
}

const fn v6([a, b, c]: [u16; 3], bits: u8) -> IpNet {
    whole(Ipv6Addr::new(a, b, c, 0, 0, 0, 0, 0), bits)
}

const fn whole(address: Ipv6Addr, bits: u8) -> IpNet {
    IpNet::V6(Ipv6Net::new_assert(address, bits))
}

/// Refuses an address that is neither public nor granted. The error gives the cause and the remedy.
pub(super) fn check(address: IpAddr, granted: &[IpNet]) -> Result<(), String> {
    match NOT_PUBLIC.iter().find(|(range, _)| range.contains(&address)) {
        Some((_, kind)) if !granted.iter().any(|range| range.contains(&address)) => Err(format!(
            "{address} is not public ({kind}); if that is meant, name it in the target's `allow_addresses`"
        )),
        _ => Ok(()),
    }
}

/// Reads one address, or a range in CIDR form. `10.1.2.3/8` could mean either, and so is refused.
pub(super) fn range(text: &str) -> Option<IpNet> {
    text.parse::<IpAddr>().map(IpNet::from).or_else(|_| text.parse()).ok().filter(|range| range.trunc() == *range)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(address: &str, granted: &[&str]) -> bool {
        check(address.parse().unwrap(), &granted.iter().map(|text| range(text).unwrap()).collect::<Vec<_>>()).is_ok()
    }

    #[test]
    fn each_range_is_refused_to_its_edges_and_its_neighbours_are_not() {
        let refused = "0.0.0.0 0.255.255.255 10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 127.0.0.1 127.255.255.255 \
            169.254.0.0 169.254.255.255 172.16.0.0 172.31.255.255 192.0.0.255 192.0.2.1 192.88.99.1 192.168.255.255 \
            198.18.0.0 198.19.255.255 198.51.100.1 203.0.113.1 224.0.0.0 239.255.255.255 255.255.255.255 \
            :: ::1 ::11.0.0.1 ::ffff:11.0.0.1 64:ff9b::b00:1 64:ff9b:1::1 100::1 1fff:ffff::1 2001::1 2001:1ff::1 \
            2001:db8::1 2002:b00:1::1 3fff:fff::1 4000::1 5f00::1 8000::1 e000::1 fc00::1 fdff::1 fe80::1 fec0::1 ff02::1";
        let public = "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0 169.253.255.255 \
            169.255.0.0 172.15.255.255 172.32.0.0 192.0.1.0 192.169.0.0 198.17.255.255 198.20.0.0 223.255.255.255 \
            2001:200::1 2001:db9::1 2003::1 2a00::1";
        for address in refused.split_whitespace() {
            assert!(!passes(address, &[]), "{address}");
        }
        for address in public.split_whitespace() {
            assert!(passes(address, &[]), "{address}");
        }
    }

    #[test]
    fn a_grant_opens_its_own_range_and_no_other() {
        let granted = ["10.1.0.0/16", "::1"];
        assert!(passes("10.1.2.3", &granted) && passes("::1", &granted));
        for address in ["10.2.0.1", "127.0.0.1", "::ffff:10.1.2.3", "192.168.0.1"] {
            assert!(!passes(address, &granted), "{address}");
        }
        assert!(["10.1.2.3/8", "10.0.0.0/33", "localhost", ""].iter().all(|text| range(text).is_none()));
    }
}
