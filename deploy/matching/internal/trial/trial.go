// Package trial runs a market as real processes, puts it through faults, and checks the outcome.
package trial

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/feed"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/market"
	"github.com/tapedeck/tapedeck/transport/loopback"
)

const (
	marketName market.Name = "market"
	// patience bounds each wait. Only a failing trial uses it up.
	patience = time.Minute
	siteSize = 3
)

// Config describes a trial.
type Config struct {
	// Clusterctl and Matching are the two programs.
	Clusterctl, Matching string
	// Orders is a CSV file, which one gateway spreads over Duration. Without it, two gateways
	// generate orders at Rate between them.
	Orders   string
	Rate     uint
	Duration time.Duration
	// Secure gives the cluster TLS and tokens, and each process the least that it needs.
	Secure bool
	// ElectionTimeout is the members' election_timeout. Zero means its default.
	ElectionTimeout time.Duration
	// Sites adds a standby, and makes the faults switches between the two sites.
	Sites bool
	Out   io.Writer
}

type trial struct {
	Config
	ctx         context.Context
	began       time.Time
	dir, runDir string
	processes   []*process
	addresses   []string // of n1, n2 and so on
	ports       loopback.Ports
	coldStore   string // if the members have one

	client                     *client.Client
	orders, trades             client.RecordingID // of the present day
	dropCopy                   *process
	members, engines, gateways []*process
	feeds                      map[string]feed.Feed
	deadMember                 string
	meter                      *meter

	primary, standby *site // if there are two
	loss             *loss // once a switch has been forced
}

// phase is a stretch of the trial that begins with a fault.
type phase struct {
	name  string
	begin func() error
}

// Run returns nil if every check passed. It leaves no process or file behind.
func Run(ctx context.Context, config Config) (err error) {
	t := &trial{Config: config, ctx: ctx, began: time.Now()}
	if _, err := exec.LookPath(t.Clusterctl); err != nil {
		return fmt.Errorf("%w; run \"make build\", or name the program with --clusterctl", err)
	}
	if err := t.planOrders(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, t.cleanUp()) }()
	if err := t.startCluster(); err != nil {
		return err
	}
	if err := t.openMarket(); err != nil {
		return err
	}
	defer func() { _ = t.meter.stop() }() // for when the trial has failed already
	phases := []phase{
		{"calm", func() error { return nil }},
		{"day rolled", t.rollDay},
		{"leader killed", t.killLeader},
		{"engine frozen", t.freezeEngine},
		{"engine killed", t.killEngine},
		{"gateway killed", t.killGateway},
		{"drop copy killed", t.killDropCopy},
		{"member replaced", t.replaceMember},
	}
	if t.Sites {
		phases = t.sitePhases()
	}
	for _, phase := range phases {
		over := time.Now().Add(t.Duration / time.Duration(len(phases)))
		if err := phase.begin(); err != nil {
			return err
		}
		if err := t.await(phase.name, func() bool { return time.Now().After(over) }, time.Until(over)); err != nil {
			return err
		}
		orders, err := t.client.Describe(ctx, t.orders)
		if err != nil {
			return err
		}
		t.meter.endPhase(phase.name, orders.End)
	}
	if err := t.closeMarket(); err != nil {
		return err
	}
	t.sayf("the market is closed")
	if err := t.meter.stop(); err != nil {
		return err
	}
	t.meter.print(t.Out)
	return t.check()
}

func (t *trial) planOrders() error {
	if t.Orders == "" {
		t.feeds, t.Rate = map[string]feed.Feed{"g1": feed.Generate("g1"), "g2": feed.Generate("g2")}, (t.Rate+1)/2
		return nil
	}
	if t.Sites {
		return errors.New("--sites needs orders that do not run out before the last switch; leave out --orders")
	}
	t.feeds = map[string]feed.Feed{"g1": feed.CSV(t.Orders)}
	count, err := feed.Count(t.feeds["g1"])
	if err == nil && count == 0 {
		err = fmt.Errorf("%s has a header but no orders", t.Orders)
	}
	t.Rate = uint(float64(count)/t.Duration.Seconds()) + 1
	return err
}

func (t *trial) cleanUp() error {
	if t.client != nil {
		t.client.Close()
	}
	for _, s := range []*site{t.primary, t.standby} {
		if s != nil && s.client != nil {
			s.client.Close()
		}
	}
	for _, p := range t.processes {
		p.kill()
	}
	t.ports.Release()
	return errors.Join(os.RemoveAll(t.dir), os.RemoveAll(t.runDir))
}

func (t *trial) sayf(format string, args ...any) {
	fmt.Fprintf(t.Out, "%5.1fs  %s\n", time.Since(t.began).Seconds(), fmt.Sprintf(format, args...))
}

func commas[N ~uint64](n N) string { return humanize.Comma(int64(n)) }

// await polls a condition that is expected to take about that long. It gives up at once if a process fails.
func (t *trial) await(what string, condition func() bool, expected time.Duration) error {
	for deadline := time.Now().Add(patience + max(expected, 0)); !condition(); {
		for _, p := range t.processes {
			if err := p.failure(); err != nil {
				return err
			}
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("gave up waiting for %s", what)
		}
		select {
		case <-t.ctx.Done():
			return context.Cause(t.ctx)
		case <-time.After(20 * time.Millisecond):
		}
	}
	return nil
}

func (t *trial) awaitHealthy(without string) (client.Status, error) {
	return t.awaitHealthyAt(t.client, without)
}

func (t *trial) awaitHealthyAt(c *client.Client, without string) (status client.Status, err error) {
	err = t.await("a healthy cluster", func() bool {
		status, err = c.Status(t.ctx)
		return err == nil && status.Health == client.Healthy && len(status.Members) == siteSize &&
			!slices.ContainsFunc(status.Members, func(m client.Member) bool { return m.Name == without })
	}, 0)
	return status, err
}

func (t *trial) startCluster() (err error) {
	if t.dir, err = os.MkdirTemp("", "tapedeck-matching-"); err != nil {
		return err
	}
	memory := t.dir
	if runtime.GOOS == "linux" {
		memory = "/dev/shm"
	}
	if t.runDir, err = os.MkdirTemp(memory, "tapedeck-matching-"); err != nil {
		return err
	}
	options, err := t.makeCredentials()
	if err != nil {
		return err
	}
	addresses, err := t.startMembers()
	if err != nil {
		return err
	}
	if t.client, err = client.New(addresses, options); err != nil {
		return err
	}
	if _, err := t.awaitHealthy(""); err != nil {
		return err
	}
	if err := t.makeChannels(); err != nil || !t.Sites {
		return err
	}
	return t.startStandby(options)
}

// startMembers founds a cluster.
func (t *trial) startMembers() (addresses []string, err error) {
	var peers []string
	for range siteSize {
		address, err := t.freeAddress()
		if err != nil {
			return nil, err
		}
		addresses = append(addresses, address)
		peers = append(peers, fmt.Sprintf("n%d=%s", len(t.addresses), address))
	}
	for range peers {
		if err := t.startMember("--peers", strings.Join(peers, ",")); err != nil {
			return nil, err
		}
	}
	return addresses, nil
}

func (t *trial) makeChannels() error {
	orders, ordersErr := marketName.Orders(t.ctx, t.client)
	trades, tradesErr := marketName.Trades(t.ctx, t.client)
	lease, leaseErr := marketName.Lease(t.ctx, t.client)
	if err := errors.Join(ordersErr, tradesErr, leaseErr); err != nil {
		return err
	}
	t.orders, t.trades = orders.ID, trades.ID
	_, err := t.client.SetRetention(t.ctx, lease.ID, client.Retention{MaxBytes: 1 << 20})
	return err
}

func (t *trial) startMember(flags ...string) error {
	name, address := fmt.Sprintf("n%d", len(t.members)+1), t.addresses[len(t.members)]
	if t.ElectionTimeout != 0 {
		flags = append(flags, "--election-timeout", t.ElectionTimeout.String())
	}
	if t.coldStore != "" {
		flags = append(flags, "--cold-store", t.coldStore, "--backup-every", "1h")
	}
	member, err := t.spawn(name, t.Clusterctl, t.asMember(name), append([]string{
		"serve", "--name", name, "--listen", address, "--data", filepath.Join(t.dir, name), "--run-dir", filepath.Join(t.runDir, name),
		"--socket", t.socket(len(t.members)),
	}, flags...)...)
	t.members = append(t.members, member)
	return err
}

// socket is where a member, counted from 0, serves the engine beside it.
func (t *trial) socket(member int) string {
	return filepath.Join(t.runDir, fmt.Sprintf("n%d.sock", member+1))
}

// startEngine starts the next engine, beside the member of the same number.
func (t *trial) startEngine(flags ...string) (*process, error) {
	own := len(t.engines)
	name, nearest := fmt.Sprintf("e%d", own+1), "unix:"+t.socket(own)
	if t.Secure {
		nearest = t.addresses[own] // whoever can open the socket is an admin
	}
	addresses := slices.Concat([]string{nearest}, t.addresses[own+1:], t.addresses[:own])
	engine, err := t.spawn(name, t.Matching, t.asClient(trading), append([]string{
		"engine", name, "--cluster", strings.Join(addresses, ","), "--snapshot-every", (t.Duration / 10).String(),
	}, flags...)...)
	if err != nil {
		return nil, err
	}
	t.engines = append(t.engines, engine)
	return engine, t.await(name+" to start", func() bool { return engine.said(market.Started) }, 0)
}

func (t *trial) startGateway(name string) (*process, error) {
	gateway, err := t.spawn(name, t.Matching, t.asClient(trading), "gateway", name, "--cluster", strings.Join(t.addresses, ","), "--orders", t.Orders, "--rate", fmt.Sprint(t.Rate))
	if err != nil {
		return nil, err
	}
	t.gateways = append(t.gateways, gateway)
	return gateway, t.await(name+" to start", func() bool { return gateway.said(market.Started) }, 0)
}

func alive(processes []*process) []*process {
	return slices.DeleteFunc(slices.Clone(processes), func(p *process) bool { return p.killed })
}

func (t *trial) awaitActive() (active *process, err error) {
	err = t.await("an engine to publish", func() bool {
		claiming := slices.DeleteFunc(alive(t.engines), func(p *process) bool {
			return p.frozen || !p.active()
		})
		if len(claiming) == 1 {
			active = claiming[0]
		}
		return active != nil
	}, 0)
	return active, err
}

func (t *trial) openMarket() error {
	for range siteSize {
		if _, err := t.startEngine(); err != nil {
			return err
		}
	}
	active, err := t.awaitActive()
	if err != nil {
		return err
	}
	t.sayf("%d members and %d engines are up; %s publishes trades", len(t.members), len(t.engines), active.name)
	for i := range len(t.feeds) {
		if _, err := t.startGateway(fmt.Sprintf("g%d", i+1)); err != nil {
			return err
		}
	}
	if err := t.startDropCopy(); err != nil {
		return err
	}
	t.meter, err = startMeter(t.ctx, t.client)
	return err
}

func (t *trial) awaitFinished(processes []*process) error {
	for _, p := range alive(processes) {
		if err := t.await(p.name+" to finish", func() bool { return p.said(market.Finished) }, t.Duration); err != nil {
			return err
		}
	}
	return nil
}

func (t *trial) closeMarket() error {
	if t.Orders == "" {
		for _, gateway := range alive(t.gateways) {
			gateway.signal(syscall.SIGTERM)
		}
	}
	if err := t.awaitFinished(t.gateways); err != nil {
		return err
	}
	if _, err := t.client.Stop(t.ctx, t.orders); err != nil {
		return err
	}
	return t.awaitFinished(t.engines)
}
