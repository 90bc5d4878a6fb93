package clustertest_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/clustertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// publish adds messages to the channel "orders".
func publish(t testing.TB, c *clustertest.Cluster, messages ...string) {
	t.Helper()
	ctx := t.Context()
	orders, err := c.Client().Start(ctx, "orders", 1, client.StartOptions{})
	must(t, err)
	publisher, err := c.Client().Publisher(ctx, orders.ID, client.PublisherOptions{})
	must(t, err)
	for _, message := range messages {
		_, err := publisher.Publish(ctx, []byte(message))
		must(t, err)
	}
	must(t, publisher.Close(ctx))
}

// wantOnEveryMember reads the first recording from each member's own files.
func wantOnEveryMember(t *testing.T, c *clustertest.Cluster, want ...string) {
	t.Helper()
	for _, m := range c.Members() {
		reader, err := c.Client().Replay(t.Context(), 1, client.ReplayOptions{Member: m.Name()})
		must(t, err)
		var got []string
		for message, err := range reader.Messages(t.Context()) {
			must(t, err)
			got = append(got, string(message.Data))
		}
		reader.Close()
		if !slices.Equal(got, want) {
			t.Errorf("%s has %q, want %q", m, got, want)
		}
	}
}

func TestTheExample(t *testing.T) {
	t.Parallel()
	publishThroughACrash(t)
}

func TestNothingIsLostWhenEveryMemberIsKilled(t *testing.T) {
	t.Parallel()
	for _, count := range []int{1, 3, 5} {
		t.Run(fmt.Sprint(count, " members"), func(t *testing.T) {
			t.Parallel()
			c := clustertest.Start(t, clustertest.Options{Members: count})
			if len(c.Members()) != count || len(c.Followers()) != count-1 {
				t.Fatalf("the members are %v, and the followers %v", c.Members(), c.Followers())
			}
			publish(t, c, "before")
			for _, m := range c.Members() {
				m.Kill()
			}
			for _, m := range c.Members() {
				m.Restart()
			}
			publish(t, c, "after")
			c.WaitHealthy()
			wantOnEveryMember(t, c, "before", "after")
		})
	}
}

func TestEachLeaderInTurnIsReplaced(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t, clustertest.Options{})
	var sent []string
	for round, end := range []func(*clustertest.Member){(*clustertest.Member).Kill, (*clustertest.Member).Stop} {
		old := c.Leader()
		end(old)
		end(old) // does nothing
		if old.Running() || c.Leader() == old || len(c.Followers()) != 1 {
			t.Fatalf("after the end of %s, %s leads %v", old, c.Leader(), c.Followers())
		}
		sent = append(sent, fmt.Sprint(round))
		publish(t, c, sent[round])
		old.Restart()
		c.WaitHealthy()
	}
	wantOnEveryMember(t, c, sent...)
}

func TestHandOver(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t, clustertest.Options{ElectionTimeout: time.Second})
	publish(t, c, "first")
	first := c.Leader()
	if next := c.HandOver(nil); next == first || next != c.Leader() {
		t.Fatalf("%s handed over to %s, and %s leads", first, next, c.Leader())
	}
	first.Restart()
	if next := c.HandOver(first); next != first || c.Leader() != first {
		t.Fatalf("%s should lead, but %s took over and %s leads", first, next, c.Leader())
	}
}

func TestAKilledMemberBreaksItsConnectionsAndKeepsItsPort(t *testing.T) {
	t.Parallel()
	m := clustertest.Start(t, clustertest.Options{Members: 1}).Members()[0]
	open, err := net.Dial("tcp", m.Address())
	must(t, err)
	defer open.Close()

	m.Kill()
	if answer, _ := io.ReadAll(open); len(answer) > 0 {
		t.Errorf("the dying member said %q", answer)
	}
	if _, err := net.Dial("tcp", m.Address()); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("a call to the dead member gave %v", err)
	}
	if runtime.GOOS == "linux" {
		port, err := net.ResolveTCPAddr("tcp", m.Address())
		must(t, err)
		thief := net.Dialer{LocalAddr: port}
		if _, err := thief.Dial("tcp", m.Address()); !errors.Is(err, syscall.EADDRINUSE) {
			t.Errorf("taking the dead member's port for a call gave %v", err)
		}
	}
}

func TestOptionsReachTheMembers(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t, clustertest.Options{Members: 1, SegmentSize: 64 << 10, MaxMessageSize: 4})
	other := c.NewClient(client.Options{})
	orders, err := other.Start(t.Context(), "orders", 1, client.StartOptions{})
	must(t, err)
	err = other.AppendAt(t.Context(), orders.ID, 0, []byte("too long"))
	if orders.SegmentSize != 64<<10 || !errors.Is(err, client.ErrTooLarge) {
		t.Errorf("segments have %d bytes, and a long message gave %v", orders.SegmentSize, err)
	}
}

func TestARemovedMemberIsNoFailure(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t, clustertest.Options{})
	removed := c.Followers()[0]
	must(t, c.Client().RemoveMember(t.Context(), removed.Name()))
	for deadline := time.Now().Add(time.Minute); removed.Running(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%s goes on running", removed)
		}
	}
	c.WaitHealthy()
}

// observed is a test whose failures and output are collected, and fail no real test.
type observed struct {
	testing.TB
	dir      string
	failed   bool
	output   strings.Builder
	cleanups []func()
}

func (o *observed) TempDir() string                 { return o.dir }
func (o *observed) Failed() bool                    { return o.failed }
func (o *observed) Cleanup(f func())                { o.cleanups = append(o.cleanups, f) }
func (o *observed) Logf(format string, args ...any) { fmt.Fprintf(&o.output, format+"\n", args...) }

func (o *observed) Errorf(format string, args ...any) {
	o.failed = true
	o.Logf(format, args...)
}

func (o *observed) Fatalf(format string, args ...any) {
	o.Errorf(format, args...)
	runtime.Goexit()
}

// observe runs a test to the end of its clean-ups, and returns what it printed.
func observe(t *testing.T, test func(testing.TB)) string {
	o := &observed{TB: t, dir: t.TempDir()}
	done := make(chan struct{})
	go func() {
		defer close(done)
		test(o)
	}()
	<-done
	for _, cleanup := range slices.Backward(o.cleanups) {
		cleanup()
	}
	return o.output.String()
}

func TestLogsAreShownOnlyAfterAFailureAndTellAKillFromAStop(t *testing.T) {
	t.Parallel()
	const handedOver, stopped = "handing leadership over", "INF stopped"
	logsAfter := func(end func(*clustertest.Member), fail bool) string {
		return observe(t, func(t testing.TB) {
			end(clustertest.Start(t, clustertest.Options{ElectionTimeout: time.Second}).Leader())
			if fail {
				t.Errorf("on purpose")
			}
		})
	}
	if logs := logsAfter((*clustertest.Member).Kill, false); logs != "" {
		t.Errorf("a passing test printed:\n%s", logs)
	}
	logs := logsAfter((*clustertest.Member).Kill, true)
	if !strings.Contains(logs, "n3 INF serving") || strings.Contains(logs, handedOver) || strings.Contains(logs, stopped) {
		t.Errorf("after a kill:\n%s", logs)
	}
	logs = logsAfter((*clustertest.Member).Stop, true)
	if !strings.Contains(logs, handedOver) || !strings.Contains(logs, stopped) {
		t.Errorf("after a stop:\n%s", logs)
	}
}

func TestFailuresNameTheirCause(t *testing.T) {
	t.Parallel()
	for cause, test := range map[string]func(testing.TB){
		"Options.Members is 6":   func(t testing.TB) { clustertest.Start(t, clustertest.Options{Members: 6}) },
		"start n1: segment_size": func(t testing.TB) { clustertest.Start(t, clustertest.Options{SegmentSize: 1}) },
		"waited 1ns for":         func(t testing.TB) { clustertest.Start(t, clustertest.Options{Timeout: 1}) },
		"restart some of [n1 n2]": func(t testing.TB) {
			c := clustertest.Start(t, clustertest.Options{})
			c.Members()[0].Kill()
			c.Members()[1].Kill()
			c.Leader()
		},
		"while n1 is down": func(t testing.TB) {
			c := clustertest.Start(t, clustertest.Options{Members: 1})
			c.Members()[0].Kill()
			c.WaitHealthy()
		},
		"n1, which is not a running member": func(t testing.TB) {
			c := clustertest.Start(t, clustertest.Options{Members: 1})
			c.Members()[0].Stop()
			c.HandOver(c.Members()[0])
		},
		"has format version 99": func(t testing.TB) {
			m := clustertest.Start(t, clustertest.Options{Members: 1}).Members()[0]
			m.Kill()
			must(t, os.WriteFile(filepath.Join(t.TempDir(), "n1", "data", "FORMAT"), []byte("tapedeck 99\n"), 0o600))
			m.Restart()
		},
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			failure, _, _ := strings.Cut(observe(t, test), "\n")
			if !strings.Contains(failure, cause) {
				t.Errorf("the failure is %q", failure)
			}
		})
	}
}

// This one is not parallel, since it counts the process's descriptors.
func TestNothingIsLeftBehind(t *testing.T) {
	descriptors := func() int {
		open, err := os.ReadDir("/proc/self/fd")
		if err != nil {
			t.Skip("only Linux lists a process's descriptors")
		}
		return len(open)
	}
	descriptors() // the first file that Go opens starts its poller
	before := descriptors()
	others := goleak.IgnoreCurrent()
	failure := observe(t, func(t testing.TB) {
		c := clustertest.Start(t, clustertest.Options{})
		publish(t, c, "one")
		c.Leader().Restart()
		c.WaitHealthy()

		// A member keeps its mark file under /dev/shm unless it is told otherwise.
		marks, err := fs.Glob(os.DirFS(t.TempDir()), "*/run/*.mark")
		must(t, err)
		if len(marks) != len(c.Members()) {
			t.Errorf("the test's folder has the marks %q", marks)
		}
	})
	if failure != "" {
		t.Fatal(failure)
	}
	goleak.VerifyNone(t, others)
	if after := descriptors(); after > before {
		t.Errorf("%d descriptors were open before, and %d after", before, after)
	}
}
