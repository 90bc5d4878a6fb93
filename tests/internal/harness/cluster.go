package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/transport"
)

// Options describes a cluster. The zero value is three members with the default settings.
type Options struct {
	// Members is 1, 3 or 5. They are named n1, n2 and so on.
	Members int
	// Flags are added to every member's serve line.
	Flags []string
	// Proxied puts a proxy in front of each member, which the network faults need. With TLS, those know a caller
	// only if it is named by NameSource.
	Proxied bool
	// Aeron has every member serve Aeron clients, at Member.Aeron.
	Aeron bool
	// Unstarted leaves it to the test to adjust and start the members.
	Unstarted bool
	// Client holds the credentials of the harness's own clients.
	Client client.Options
}

// Cluster is the members of one test.
type Cluster struct {
	// Members lists every member that was added and not forgotten, running or not.
	Members []*Member
	// Host is the loopback address of all of them.
	Host string

	t         testing.TB
	options   Options
	dir, run  string
	lastPort  int
	producers int
	dialer    *transport.Dialer
	network   *network
}

// New starts a cluster and waits until it is healthy.
func New(t testing.TB, options Options) *Cluster {
	t.Helper()
	run, err := os.MkdirTemp("/dev/shm", "tapedeck-test-")
	Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(run) })
	options.Client.Timeout = cmp.Or(options.Client.Timeout, Patience)
	c := &Cluster{
		Host: Host(t), t: t, options: options, dir: t.TempDir(), run: run, lastPort: claimPort,
		dialer: &transport.Dialer{TLS: options.Client.TLS, Token: options.Client.Token}, network: newNetwork(),
	}
	t.Cleanup(c.dialer.CloseIdle)
	t.Cleanup(c.network.close)
	var peers []string
	for i := range cmp.Or(options.Members, 3) {
		m := c.Add(fmt.Sprintf("n%d", i+1))
		peers = append(peers, m.Name+"="+m.Address)
	}
	if len(peers) > 1 {
		for _, m := range c.Members {
			m.Flags = append(m.Flags, "--peers", strings.Join(peers, ","))
		}
	}
	if !options.Unstarted {
		Start(c.Members...)
		c.WaitHealthy()
	}
	return c
}

// FreeAddress returns a HOST:PORT that nothing else uses.
func (c *Cluster) FreeAddress() string {
	c.lastPort++
	return fmt.Sprintf("%s:%d", c.Host, c.lastPort)
}

// Add prepares a member with a new address and directory, and does not start it.
func (c *Cluster) Add(name string, flags ...string) *Member {
	m := &Member{Name: name, Listen: c.FreeAddress(), Flags: slices.Concat(c.options.Flags, flags), c: c}
	folder := fmt.Sprintf("%s-%d", name, c.lastPort)
	m.Address, m.DataDir, m.RunDir = m.Listen, filepath.Join(c.dir, folder), filepath.Join(c.run, folder)
	if c.options.Proxied {
		m.Address = c.FreeAddress()
	}
	if c.options.Aeron {
		m.Aeron = c.FreeAddress()
		c.FreeAddress() // for its recording events
	}
	c.Members = append(c.Members, m)
	c.t.Cleanup(m.logIfFailed)
	return m
}

// Join starts a new member with --join and the flags, such as "--replace", "n3". It does not wait
// for the member to get its seat.
func (c *Cluster) Join(name string, flags ...string) *Member {
	c.t.Helper()
	m := c.Add(name, append([]string{"--join", strings.Join(c.Addresses(), ",")}, flags...)...)
	m.Start()
	return m
}

// Forget kills a member that was removed or replaced, and leaves it out of later checks.
func (c *Cluster) Forget(m *Member) {
	m.Kill()
	c.Members = c.Others(m)
}

// Member returns the newest member of that name.
func (c *Cluster) Member(name string) *Member {
	c.t.Helper()
	for _, m := range slices.Backward(c.Members) {
		if m.Name == name {
			return m
		}
	}
	c.t.Fatalf("there is no member %q", name)
	return nil
}

// Others returns the members but for the given ones.
func (c *Cluster) Others(but ...*Member) []*Member {
	return slices.DeleteFunc(slices.Clone(c.Members), func(m *Member) bool { return slices.Contains(but, m) })
}

// Awake returns the members that run and are not frozen.
func (c *Cluster) Awake() []*Member {
	return slices.DeleteFunc(slices.Clone(c.Members), func(m *Member) bool { return !m.Running() || m.frozen })
}

// Addresses lists where clients reach the members.
func (c *Cluster) Addresses() (addresses []string) {
	for _, m := range c.Members {
		addresses = append(addresses, m.Address)
	}
	return addresses
}

// Client returns a new client of the present members.
func (c *Cluster) Client() *client.Client { return c.ClientWithTimeout(c.options.Client.Timeout) }

// ClientWithTimeout is Client for a test that wants to see it give up.
func (c *Cluster) ClientWithTimeout(timeout time.Duration) *client.Client {
	c.t.Helper()
	options := c.options.Client
	options.Timeout = timeout
	made, err := client.New(c.Addresses(), options)
	Must(c.t, err)
	c.t.Cleanup(made.Close)
	return made
}

// Spawn starts clusterctl against this cluster.
func (c *Cluster) Spawn(command Command) *Process {
	c.t.Helper()
	command.Env = append([]string{"TAPEDECK_CLUSTER=" + strings.Join(c.Addresses(), ",")}, command.Env...)
	return Spawn(c.t, command)
}

// Run runs clusterctl against this cluster, to its end.
func (c *Cluster) Run(stdin string, args ...string) Result {
	c.t.Helper()
	return c.Spawn(Command{Args: args, Stdin: strings.NewReader(stdin)}).Wait()
}

// MustRun is Run for a command that has to exit 0. It returns the standard output.
func (c *Cluster) MustRun(stdin string, args ...string) string {
	c.t.Helper()
	result := c.Run(stdin, args...)
	if result.Code != 0 {
		c.t.Fatalf("clusterctl %q exited %d: %s", args, result.Code, result.Stderr)
	}
	return result.Stdout
}

// Record starts a recording on stream 1.
func (c *Cluster) Record(channel string, options client.StartOptions) client.RecordingID {
	c.t.Helper()
	recording, err := c.Client().Start(c.t.Context(), channel, 1, options)
	Must(c.t, err)
	return recording.ID
}

// Leader waits for an awake member, other than the given ones, that a majority follows. It may
// still be taking over.
func (c *Cluster) Leader(but ...*Member) (leader *Member) {
	c.t.Helper()
	WaitFor(c.t, "a leader", func() bool {
		leader = c.findLeader()
		return leader != nil && !slices.Contains(but, leader)
	})
	return leader
}

func (c *Cluster) findLeader() *Member {
	awake := c.Awake()
	views := make([]View, len(awake))
	var asking sync.WaitGroup
	for i, m := range awake {
		asking.Go(func() { views[i], _ = m.View() })
	}
	asking.Wait()
	for i, view := range views {
		lead := 0
		for _, seat := range view.Members {
			follows := func(v View) bool { return v.Member == seat.ID && v.Leader == view.Member && v.Term == view.Term }
			if seat.Voter && slices.ContainsFunc(views, follows) {
				lead++
			} else if seat.Voter {
				lead--
			}
		}
		if lead > 0 && view.Leader == view.Member {
			return awake[i]
		}
	}
	return nil
}

// MakeLeader hands leadership to a member, and returns once it takes appends.
func (c *Cluster) MakeLeader(m *Member) {
	c.t.Helper()
	operator := c.Client()
	Eventually(c.t, m.Name+" to lead", func() error {
		_, err := operator.TransferLeader(c.t.Context(), m.Name)
		return err
	})
}

// WaitStatus waits until an awake member gives a status that meets the condition.
func (c *Cluster) WaitStatus(what string, condition func(client.Status) bool) (status client.Status) {
	c.t.Helper()
	turn := 0
	Eventually(c.t, what, func() (err error) {
		awake := c.Awake()
		if len(awake) == 0 {
			return errors.New("no member is awake")
		}
		turn++
		if status, err = awake[turn%len(awake)].Status(); err == nil && !condition(status) {
			err = fmt.Errorf("the cluster is %s, led by %q: %q", status.Health, status.Leader, status.Problems)
		}
		return err
	})
	return status
}

// WaitHealthy waits until the cluster is healthy, with every awake member as a voter.
func (c *Cluster) WaitHealthy() client.Status {
	c.t.Helper()
	return c.WaitStatus("a healthy cluster", func(status client.Status) bool {
		unseated := func(m *Member) bool {
			return !slices.ContainsFunc(status.Members, func(s client.Member) bool { return s.ID == m.ID() && s.Role != client.RoleLearner })
		}
		return status.Health == client.Healthy && !slices.ContainsFunc(c.Awake(), unseated)
	})
}

// Context returns a context that ends after Patience, or with the test.
func (c *Cluster) Context() context.Context {
	ctx, cancel := context.WithTimeout(c.t.Context(), Patience)
	c.t.Cleanup(cancel)
	return ctx
}
