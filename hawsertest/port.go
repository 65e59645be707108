package hawsertest

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"testing"
)

// Servers listen below the ephemeral ports of Linux, macOS and Windows, so that
// no outbound connection is given the port of one that is down.
const (
	firstPort = 20000
	portCount = 10000
)

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// A port is a TCP port that no other user of this package will pick, in any
// process. The claim is a UDP socket on the same number: it does not get in the
// server's way, and the kernel gives it up if we die.
type port struct {
	addr  netip.AddrPort
	claim *net.UDPConn
}

func reservePort() (port, error) {
	var err error
	start := rand.N(portCount)
	for i := range portCount {
		var p port
		if p, err = claimPort(uint16(firstPort + (start+i)%portCount)); err == nil {
			return p, nil
		}
	}
	return port{}, fmt.Errorf("no free port from %d to %d: %w", firstPort, firstPort+portCount-1, err)
}

// reservePortFor returns an address that stays reserved until the test ends.
func reservePortFor(tb testing.TB) (netip.AddrPort, error) {
	p, err := reservePort()
	if err == nil {
		tb.Cleanup(p.release)
	}
	return p.addr, err
}

func claimPort(number uint16) (port, error) {
	addr := netip.AddrPortFrom(loopback, number)
	claim, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(addr))
	if err != nil {
		return port{}, err
	}
	if err := probeTCP(addr); err != nil {
		claim.Close()
		return port{}, err
	}
	return port{addr, claim}, nil
}

// release may be called on a port that was never reserved.
func (p port) release() {
	if p.claim != nil {
		p.claim.Close()
	}
}
