package cli

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/cmd/clusterctl/internal/bench"
	"github.com/tapedeck/tapedeck/cluster/cmd/clusterctl/internal/scratch"
)

func TestStatusFollowsTheCluster(t *testing.T) {
	c, members := three(t)
	c.feed("a\nb\n", "record", "orders").expect(0, "")
	c.prints("recording 1, positions 0..2: all members agree\n", "verify")
	c.prints("n2 is the leader\n", "leader", "transfer", "n2")
	c.run("leader", "transfer", "n9").expect(1, "n9")
	watcher := c.run("status", "--watch")
	watcher.stdout.await(t, "MSG/S")
	watcher.interrupt().expect(0, "")

	input, typing := pipe(t)
	producer := c.start(input, "record", "orders", "--print-acks", "--timeout", "2s")
	fmt.Fprint(typing, "c\n")
	producer.stdout.await(t, "2\n")
	members.Member("n1").Kill()
	if status := decode[client.Status](t, c.run("status", "--json").expect(1, "")); status.Health != client.Degraded || status.CanLose != 0 {
		t.Fatalf("got %+v", status)
	}
	members.Member("n3").Kill()
	fmt.Fprint(typing, "d\n")
	producer.expect(1, "1 message acknowledged, and the outcome of the next 1 is unknown")
	if table := c.run("status").expect(2, ""); !strings.Contains(table, "UNAVAILABLE") {
		t.Fatal(table)
	}
	members.Member("n2").Kill()
	c.run("status").expect(3, "no member answers")

	waiter := c.run("status", "--wait", "30s")
	for _, m := range members.Members() {
		if err := m.Start(); err != nil {
			t.Fatal(err)
		}
	}
	waiter.expect(0, "")
}

func TestMemberCommands(t *testing.T) {
	c, members := three(t)
	if _, err := members.Join(""); err != nil {
		t.Fatal(err)
	}
	count := func() int { return len(decode[[]client.Member](t, c.ok("member", "list", "--json"))) }
	eventually(t, "a fourth member", func() bool { return count() == 4 })
	c.ok("status", "--wait", "30s")
	c.prints("n4 has replaced n3\n", "member", "replace", "n3", "n4")
	c.run("member", "remove", "n3").expect(1, "n3")
	c.prints("n1 is out of the cluster\n", "member", "remove", "n1")
	if left := count(); left != 2 {
		t.Fatalf("%d members are left", left)
	}
}

func TestBenchCountsAndCleansUp(t *testing.T) {
	c := single(t)
	for _, kind := range []string{"record", "replay"} {
		got := decode[map[string]float64](t,
			c.ok("bench", kind, "--size", "5", "--bytes", "50kB", "--sync", "1", "--json"))
		if got["messages"] != 10_000 || got["sync_level"] != 1 || got["msgs_per_s"] <= 0 || got["mb_per_s"] != got["msgs_per_s"]*5/1e6 {
			t.Errorf("%s: got %v", kind, got)
		}
	}
	for _, rate := range []string{"0", "1000"} {
		got := decode[bench.Latencies](t, c.ok("bench", "latency", "--rate", rate, "--duration", "100ms", "--json"))
		if got.Messages == 0 || got.Rate > 0 && got.Messages > 100 || got.P50 <= 0 || got.P50 > got.P99 || got.P99 > got.P999 {
			t.Errorf("at rate %s: got %+v", rate, got)
		}
	}
	long := c.run("bench", "latency", "--rate", "10", "--duration", "1m")
	eventually(t, "the recording", func() bool { return strings.Contains(c.ok("list"), "bench-") })
	long.interrupt().expect(int(exitInterrupted), "interrupted")
	c.prints("[]\n", "list", "--json")
}

func TestLocalCarriesOnFromItsDirectory(t *testing.T) {
	addresses, dir := freeAddresses(t, 3), t.TempDir()
	c := ctl{t, strings.Join(addresses, ",")}
	for _, want := range []string{"x\n", "x\nx\n"} {
		ctx, interrupt := context.WithCancel(t.Context())
		var stderr output
		a, ended := &app{stderr: &stderr, timeout: 30 * time.Second}, make(chan error, 1)
		go func() { ended <- a.local(ctx, scratch.Config{Dir: dir, Addresses: addresses}) }()
		stderr.await(t, "Ready")
		if err := a.local(ctx, scratch.Config{Dir: t.TempDir(), Addresses: addresses}); err == nil || !strings.Contains(err.Error(), "in use") {
			t.Errorf("a second local gave %v", err)
		}
		c.feed("x\n", "record", "a").expect(0, "")
		c.prints(want, "replay", "a")
		interrupt()
		if err := <-ended; err != nil {
			t.Fatal(err)
		}
		c.run("status").expect(3, "no member answers")
	}
}

func TestLocalWithAeronPrintsTheChannelsAndStatusTheAddresses(t *testing.T) {
	free := freeAddresses(t, 6)
	config := scratch.Config{Addresses: free[:3], AeronAddresses: free[3:]}
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	var stderr output
	a, ended := &app{stderr: &stderr, timeout: 30 * time.Second}, make(chan error, 1)
	go func() { ended <- a.local(ctx, config) }()
	stderr.await(t, "aeron:udp?endpoint="+config.AeronAddresses[0])
	status := ctl{t, strings.Join(config.Addresses, ",")}.ok("status")
	for _, want := range append([]string{"AERON"}, config.AeronAddresses...) {
		if !strings.Contains(status, want) {
			t.Errorf("the status lacks %s:\n%s", want, status)
		}
	}
	interrupt()
	if err := <-ended; err != nil {
		t.Fatal(err)
	}
}
