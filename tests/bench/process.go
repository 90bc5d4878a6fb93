package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tapedeck/tapedeck/tests/internal/process"
)

// A member is one server of a cluster, over all its restarts.
type member struct {
	name, address string
	command, env  []string
	log           string

	run   *process.Process // the newest
	ended bool             // on purpose
}

// command never outlives the benchmark, and misses both the terminal's Ctrl-C and any settings
// meant for a real member.
func command(ctx context.Context, line ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, line[0], line[1:]...)
	cmd.Env = process.Environ()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	return cmd
}

func (p *member) start() error {
	log, err := os.OpenFile(p.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := command(context.Background(), p.command...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(cmd.Env, p.env...), log, log
	started, err := process.Start(cmd)
	if err != nil {
		return err
	}
	p.run = started
	p.ended = false
	return nil
}

func (p *member) running() bool { return !p.run.Exited() }

func (p *member) kill() {
	p.ended = true
	p.run.Kill()
}

func (p *member) signal(s syscall.Signal) error {
	p.ended = true
	return p.run.Signal(s)
}

// cpu is the seconds that the process has run for. Like mebibytes, it is zero once the process is
// gone, which explain reports.
func (p *member) cpu() float64 {
	var t unix.Timespec
	_ = unix.ClockGettime(int32(^p.run.Pid()<<3|2), &t) // as clock_getcpuclockid(3)
	return float64(t.Nano()) / 1e9
}

// mebibytes reads VmRSS, the resident memory, or VmHWM, its peak.
func (p *member) mebibytes(field string) float64 {
	bytes, _ := p.run.Memory(field)
	return float64(bytes) / (1 << 20)
}

// A group owns the processes, files and connections of one cluster.
type group struct {
	bench       *bench
	data, marks string
	members     []*member
	taken       []string
	closers     []func()
	// binary is the clusterctl of a Tapedeck cluster's members, and of the commands that are run against them.
	binary string
}

func (b *bench) newGroup() *group {
	return &group{
		bench:  b,
		data:   filepath.Join(b.dir, "cluster"),
		marks:  filepath.Join(b.runDir, "cluster"),
		binary: b.clusterctl,
	}
}

func (g *group) launch(p *member) error {
	p.log = filepath.Join(g.data, p.name+".log")
	if err := p.start(); err != nil {
		return err
	}
	g.members = append(g.members, p)
	return nil
}

func (g *group) named(name string) (*member, error) {
	for _, p := range g.members {
		if p.name == name {
			return p, nil
		}
	}
	return nil, fmt.Errorf("no member is named %q", name)
}

func (g *group) live() []*member {
	return slices.DeleteFunc(slices.Clone(g.members), func(p *member) bool { return p.ended })
}

func (g *group) anyBut(p *member) *member {
	live := g.live()
	if live[0] == p {
		return live[1]
	}
	return live[0]
}

func (g *group) onClose(f func()) { g.closers = append(g.closers, f) }

func (g *group) disconnect() {
	for _, f := range slices.Backward(g.closers) {
		f()
	}
	g.closers = nil
}

func (g *group) close() {
	for _, p := range g.members {
		p.kill()
	}
	g.disconnect()
	_, _ = os.RemoveAll(g.data), os.RemoveAll(g.marks) // the run's own clean-up reports what is left
}

// explain adds the end of the log of each member that died unasked.
func (g *group) explain(err error) error {
	for _, p := range g.live() {
		if !p.running() {
			log, _ := os.ReadFile(p.log)
			err = errors.Join(err, fmt.Errorf("%s has ended (%v): %s", p.name, p.run.State(), log[max(0, len(log)-2000):]))
		}
	}
	return err
}

func (g *group) cpu() (seconds float64) {
	for _, p := range g.live() {
		seconds += p.cpu()
	}
	return seconds
}

// peakMemory is the most that any one member has had resident, in MiB.
func (g *group) peakMemory() (peak float64) {
	for _, p := range g.live() {
		peak = max(peak, p.mebibytes("VmHWM"))
	}
	return peak
}

// addresses returns free ones below the range for outgoing connections, one of which could
// otherwise take a port while its member is down.
func (g *group) addresses(n int) ([]string, error) {
	first := len(g.taken)
	for tries := 0; len(g.taken) < first+n; tries++ {
		address := fmt.Sprintf("127.0.0.1:%d", 12000+rand.IntN(8000))
		listener, err := net.Listen("tcp", address)
		if err != nil && tries > 1000 {
			return nil, err
		} else if err == nil && listener.Close() == nil && !slices.Contains(g.taken, address) {
			g.taken = append(g.taken, address)
		}
	}
	return slices.Clone(g.taken[first:]), nil
}

// warm writes and deletes a file as large as every member's copy of a load. In a virtual machine
// the first write to a page of memory can be several times slower than later ones.
func (g *group) warm(ctx context.Context, bytes int64) error {
	file, err := os.Create(filepath.Join(g.data, "scratch"))
	if err != nil {
		return err
	}
	block := make([]byte, 1<<20)
	for left := bytes * int64(len(g.live())); left > 0 && err == nil && ctx.Err() == nil; left -= int64(len(block)) {
		_, err = file.Write(block)
	}
	return errors.Join(err, ctx.Err(), os.Remove(file.Name()), file.Close())
}

// poll calls try until it succeeds or ctx ends.
func poll(ctx context.Context, every time.Duration, try func() error) error {
	for {
		err := try()
		if err == nil {
			return nil
		}
		if sleep(ctx, every) != nil {
			return errors.Join(context.Cause(ctx), err)
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
