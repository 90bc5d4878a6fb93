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
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/tests/internal/process"
)

// Patience bounds every wait. It is generous because only a failing test uses it up.
const Patience = 60 * time.Second

var buildDir string

// Main is the TestMain of a package that uses the harness.
func Main(m *testing.M) {
	var err error
	if buildDir, err = os.MkdirTemp("", "tapedeck-tests-"); err != nil {
		panic(err)
	}
	code := m.Run()
	_ = os.RemoveAll(buildDir)
	os.Exit(code)
}

// Long reports whether TAPEDECK_TEST_LONG=1 asks for faults of their full length.
func Long() bool { return os.Getenv("TAPEDECK_TEST_LONG") == "1" }

var build = sync.OnceValues(func() (string, error) {
	if buildDir == "" {
		return "", errors.New("TestMain must call harness.Main")
	}
	module, err := process.Output(exec.Command("go", "env", "GOMOD"))
	if err != nil {
		return "", err
	}
	root, binary := filepath.Dir(strings.TrimSpace(string(module))), filepath.Join(buildDir, "clusterctl")
	// Listing the sources makes "go test" drop its cached result when one of them changes.
	for _, dir := range []string{"archive", "cluster", "consensus", "replay", "transport"} {
		_ = filepath.WalkDir(filepath.Join(root, dir), func(string, fs.DirEntry, error) error { return nil })
	}
	cmd := exec.Command("go", "build", fmt.Sprintf("-race=%t", Race), "-buildvcs=false", "-ldflags=-w",
		"-o", binary, "./cluster/cmd/clusterctl")
	cmd.Dir = root
	if _, err := process.Output(cmd); err != nil {
		return "", fmt.Errorf("build clusterctl: %w", err)
	}
	return binary, nil
})

// Binary is the path of clusterctl, which is built on first use.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := build()
	Must(t, err)
	return path
}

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
