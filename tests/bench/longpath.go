package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/tests/internal/process"
)

const (
	// oneInFlight is the column of a bare round trip over the same path.
	oneInFlight = "one in flight"
	// pathDelay is what the long path adds in each direction.
	pathDelay = 25 * time.Millisecond
)

func init() {
	speedSuite.columns = append(speedSuite.columns, oneInFlight)
	speedSuite.trials = append(speedSuite.trials, trial{
		sides: []side{tapedeckSide}, measure: on(longPath), released: true,
		rows: []row{{
			ID: "long-path", Title: "Steady publisher on a long path, p50", Unit: "µs",
			Targets: []target{{oneInFlight, atMost, 1.1}},
		}},
	})
}

// longPath runs the "clusterctl bench" of the members' own release, since the rule for sending is the client's. It is
// given only the address of a delaying proxy in front of the leader.
func longPath(ctx context.Context, s *sample, t *tapedeck) error {
	leader, err := t.leader(ctx)
	if err != nil {
		return err
	}
	proxy, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer proxy.Close()
	go delayAll(proxy, leader.address)

	latency := func(length time.Duration, flags ...string) (float64, error) {
		line := []string{t.binary, "--cluster", proxy.Addr().String(), "bench", "latency", "--json"}
		line = append(line, "--duration", s.scaled(length).String())
		out, err := process.Output(command(ctx, slices.Concat(line, flags)...))
		if err != nil {
			return 0, err
		}
		var result ownBenchResult
		if err := json.Unmarshal(out, &result); err != nil {
			return 0, err
		}
		if result.MedianMicros < micros(2*pathDelay) {
			return 0, fmt.Errorf("a p50 of %.0f µs shows that the client went around the proxy", result.MedianMicros)
		}
		return result.MedianMicros, nil
	}
	steady, err := latency(time.Second, "--rate", "500")
	if err != nil {
		return err
	}
	s.put("long-path", steady)
	if s.side != ours {
		return nil
	}
	alone, err := latency(500 * time.Millisecond)
	if err != nil {
		return err
	}
	s.putAs(oneInFlight, "long-path", alone)
	return nil
}

// delayAll passes each connection on to an address, until the listener is closed.
func delayAll(listener net.Listener, address string) {
	for {
		near, err := listener.Accept()
		if err != nil {
			return
		}
		far, err := net.Dial("tcp", address)
		if err != nil {
			_ = near.Close() // which is how the client learns of it
			continue
		}
		go delay(near, far)
		go delay(far, near)
	}
}

// delay writes what it reads, pathDelay later, and closes the other end once one has ended.
func delay(from, to net.Conn) {
	type packet struct {
		data []byte
		due  time.Time
	}
	onTheWay := make(chan packet, 1024)
	go func() {
		defer close(onTheWay)
		buffer := make([]byte, 64<<10)
		for {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			onTheWay <- packet{slices.Clone(buffer[:n]), time.Now().Add(pathDelay)}
		}
	}()
	for p := range onTheWay {
		time.Sleep(time.Until(p.due))
		_, _ = to.Write(p.data) // a failure shows in the read of the other direction
	}
	_ = to.Close()
}
