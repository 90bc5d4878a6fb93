// Package scratch runs a cluster of real processes on loopback, to be killed, frozen, cut off and replaced.
package scratch

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/transport/loopback"
)

// Config describes a cluster. With only Executable set, it is three members that leave nothing behind.
type Config struct {
	// Executable is a clusterctl binary.
	Executable string
	// Dir, if set, holds the members' data and logs. It is kept, and a later cluster may start on it.
	Dir string
	// Addresses are those of the founders, n1, n2 and so on. The default is three free ports.
	Addresses []string
	// Flags are added to every member's serve line.
	Flags []string
	// AeronAddresses, if set, has the aeron_listen of each founder.
	AeronAddresses []string
	// Proxied puts a proxy at each member's address, which Cut needs. A dead member's address then
	// no longer refuses connections, so the others notice its death only by its silence.
	Proxied bool
	// StallingDisks gives each member a disk that StallDisk can stall.
	StallingDisks bool
}

// Cluster is a set of member processes. It and its members are for one goroutine.
type Cluster struct {
	config  Config
	dir     string
	runDir  string // empty if the cluster is kept, since its mark files must then be kept too
	members []*Member
	retired []*Member
	network *network
	ports   loopback.Ports
	keep    bool
}

// Start starts the founders, without waiting for them. Close the cluster after use.
func Start(config Config) (*Cluster, error) {
	c := &Cluster{config: config, dir: config.Dir, network: newNetwork()}
	if err := c.found(); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Cluster) found() (err error) {
	addresses := c.config.Addresses
	if addresses == nil {
		addresses = make([]string, 3)
		for i := range addresses {
			addresses[i], err = c.ports.Reserve()
			if err != nil {
				return err
			}
		}
	}
	var peers []string
	for i, address := range addresses {
		// Otherwise a stranger on the port could pass for this cluster.
		if err := checkFree(address); err != nil {
			return fmt.Errorf("%w; stop whatever is using that port", err)
		}
		peers = append(peers, fmt.Sprintf("n%d=%s", i+1, address))
	}
	if err := c.makeDirs(); err != nil {
		return err
	}
	for _, address := range addresses {
		c.add(address)
	}
	for i, m := range c.members {
		flags := []string{"--peers", strings.Join(peers, ",")}
		if c.config.AeronAddresses != nil {
			flags = append(flags, "--aeron-listen", c.config.AeronAddresses[i])
		}
		if err := c.launch(m, flags...); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) makeDirs() (err error) {
	if c.dir != "" {
		return os.MkdirAll(c.dir, 0o750)
	}
	c.dir, err = os.MkdirTemp("", "tapedeck-")
	if err != nil {
		return err
	}
	runDir := filepath.Join(c.dir, "run")
	if runtime.GOOS == "linux" {
		runDir = filepath.Join("/dev/shm", filepath.Base(c.dir))
	}
	if err := os.Mkdir(runDir, 0o700); err != nil {
		return err
	}
	c.runDir = runDir
	return nil
}

func (c *Cluster) add(address string) *Member {
	name := fmt.Sprintf("n%d", len(c.members)+len(c.retired)+1)
	m := &Member{
		Name:    name,
		Address: address,
		listen:  address,
		DataDir: filepath.Join(c.dir, name),
		LogFile: filepath.Join(c.dir, name+".log"),
	}
	c.members = append(c.members, m)
	return m
}

func (c *Cluster) launch(m *Member, flags ...string) (err error) {
	if c.config.Proxied {
		m.listen, err = c.ports.Reserve()
		if err != nil {
			return err
		}
		if err := c.network.serve(m.Name, m.Address, m.listen); err != nil {
			return err
		}
		flags = append(flags, "--advertise", m.Address)
	}
	if c.config.StallingDisks {
		m.stallFile = filepath.Join(c.dir, m.Name+".stall")
		flags = append(flags, "--stall-disk-while", m.stallFile)
	}
	m.Command = slices.Concat([]string{
		c.config.Executable, "serve", "--name", m.Name, "--data", m.DataDir, "--listen", m.listen,
	}, flags, c.config.Flags)
	if c.runDir != "" {
		m.RunDir = filepath.Join(c.runDir, m.Name)
		m.Command = append(m.Command, "--run-dir", m.RunDir)
	}
	return m.Start()
}

// Join starts a new member at a new address. If replace is not empty, it takes that member's seat.
func (c *Cluster) Join(replace string) (*Member, error) {
	address, err := c.ports.Reserve()
	if err != nil {
		return nil, err
	}
	flags := []string{"--join", strings.Join(c.Addresses(), ",")}
	if replace != "" {
		flags = append(flags, "--replace", replace)
	}
	m := c.add(address)
	return m, c.launch(m, flags...)
}

// Destroy kills a member for good, and deletes its data.
func (c *Cluster) Destroy(m *Member) error {
	m.Kill()
	c.members = slices.DeleteFunc(c.members, func(other *Member) bool {
		return other == m
	})
	c.retired = append(c.retired, m)
	return os.RemoveAll(m.DataDir)
}

// Crashed says how a member ended, if one has ended unasked.
func (c *Cluster) Crashed() error {
	for _, m := range c.members {
		if err := m.Crashed(); err != nil {
			return err
		}
	}
	return nil
}

// KeepEvidence makes Close leave Dir as it is.
func (c *Cluster) KeepEvidence() { c.keep = true }

// Dir holds each member's data directory and log file.
func (c *Cluster) Dir() string { return c.dir }

// Members lists every member that was started and not destroyed, running or not.
func (c *Cluster) Members() []*Member { return slices.Clone(c.members) }

// Member returns the member of that name, or nil.
func (c *Cluster) Member(name string) *Member {
	if at := slices.IndexFunc(c.members, func(m *Member) bool { return m.Name == name }); at >= 0 {
		return c.members[at]
	}
	return nil
}

// Addresses lists the address of each of Members.
func (c *Cluster) Addresses() (addresses []string) {
	for _, m := range c.members {
		addresses = append(addresses, m.Address)
	}
	return addresses
}

// Healthy is a condition for Await.
func Healthy(status client.Status) bool { return status.Health == client.Healthy }

// Await returns the first status that meets the condition. It gives up at once if a member has
// exited unasked.
func (c *Cluster) Await(
	ctx context.Context, timeout time.Duration, condition func(client.Status) bool,
) (client.Status, error) {
	asker, err := client.New(c.Addresses(), client.Options{})
	if err != nil {
		return client.Status{}, err
	}
	defer asker.Close()
	for deadline := time.Now().Add(timeout); ; {
		status, err := asker.Status(ctx)
		if err == nil && condition(status) {
			return status, nil
		}
		if err := c.Crashed(); err != nil {
			return status, err
		}
		if time.Now().After(deadline) {
			if err == nil {
				err = fmt.Errorf("it is %s: %s", status.Health, strings.Join(status.Problems, "; "))
			}
			return status, fmt.Errorf("waited %v for the cluster: %w", timeout, err)
		}
		if !wait.Sleep(ctx, 25*time.Millisecond) {
			return status, context.Cause(ctx)
		}
	}
}

// Close ends every process. A kept cluster is shut down cleanly; any other is killed and deleted.
func (c *Cluster) Close() error {
	defer c.ports.Release()
	defer c.network.close()
	if c.config.Dir == "" {
		for _, m := range c.members {
			m.Kill()
		}
		if c.keep {
			return os.RemoveAll(c.runDir)
		}
		return errors.Join(os.RemoveAll(c.dir), os.RemoveAll(c.runDir))
	}
	var stopping sync.WaitGroup
	failures := make([]error, len(c.members))
	for i, m := range c.members {
		stopping.Go(func() { failures[i] = m.Stop() })
	}
	stopping.Wait()
	return errors.Join(failures...)
}

func checkFree(address string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	return listener.Close()
}
