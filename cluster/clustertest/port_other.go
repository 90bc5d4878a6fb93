//go:build !linux

package clustertest

import "net"

// reservePort finds a port on loopback that is free now. Only Linux can keep it while a member is down.
func reservePort() (address string, release func(), err error) {
	probe, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", nil, err
	}
	return probe.Addr().String(), func() {}, probe.Close()
}
