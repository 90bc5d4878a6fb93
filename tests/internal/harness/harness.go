// Package harness runs clusters of real clusterctl processes on Linux, injects faults into them and
// checks what they kept. A typical test:
//
//	c := harness.New(t, harness.Options{})
//	id := c.Record("orders", client.StartOptions{})
//	p := c.Producer(id, harness.Load{}).Start()
//	leader := c.Leader()
//	leader.Kill()
//	p.WaitMore(100)
//	leader.Start()
//	p.Stop()
//	c.Intact(p)
//
// Whatever returns no error fails the test itself, and so belongs on the test's own goroutine.
// Everything that the harness starts ends with the test.
package harness

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/signal"
	"syscall"
	"testing"
	"time"
)

// Patience bounds every wait. It is generous because only a failing test uses it up.
const Patience = 60 * time.Second

// Main is the TestMain of a package that uses the harness.
func Main(m *testing.M) {
	var err error
	if buildDir, err = os.MkdirTemp("", "tapedeck-tests-"); err != nil {
		panic(err)
	}
	// Under nohup the members would inherit the ignoring of SIGHUP. A signal that is caught is not inherited.
	if signal.Ignored(syscall.SIGHUP) {
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	}
	code := m.Run()
	_ = os.RemoveAll(buildDir)
	os.Exit(code)
}

// Long reports whether TAPEDECK_TEST_LONG=1 asks for faults of their full length.
func Long() bool { return os.Getenv("TAPEDECK_TEST_LONG") == "1" }

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits until check returns nil, and otherwise ends the test with its last error.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	for began := time.Now(); ; {
		err := check()
		if err == nil {
			return
		}
		if time.Since(began) > Patience {
			t.Fatalf("waited %v for %s: %v", Patience, what, err)
		}
		time.Sleep(min(5*time.Millisecond+time.Since(began)/10, 200*time.Millisecond))
	}
}

// WaitFor is Eventually for a condition with nothing to explain.
func WaitFor(t testing.TB, what string, condition func() bool) {
	t.Helper()
	Eventually(t, what, func() error {
		if !condition() {
			return errors.New("it did not happen")
		}
		return nil
	})
}

// claimPort is held open on a host for as long as a test owns it. It and the ports after it are
// below the range that the kernel hands out.
const claimPort = 17100

// Host returns a loopback address that no other test, in any process, has until this one ends.
func Host(t testing.TB) string {
	t.Helper()
	for try := 0; ; try++ {
		host := fmt.Sprintf("127.%d.%d.%d", 1+rand.IntN(254), rand.IntN(256), 1+rand.IntN(254))
		claim, err := net.Listen("tcp", fmt.Sprintf("%s:%d", host, claimPort))
		if err == nil {
			t.Cleanup(func() { _ = claim.Close() })
			return host
		}
		if try == 10 {
			t.Fatalf("find a free loopback address: %v", err)
		}
	}
}
