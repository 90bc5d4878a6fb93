//go:build deploy

// Package compose puts the cluster of deploy/docker through faults. Run it with "make test-deploy".
package compose

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
	"github.com/tapedeck/tapedeck/tests/internal/process"
)

var names = []string{"n1", "n2", "n3"}

func TestNothingIsLost(t *testing.T) {
	p := up(t)
	orders := produce(t, p.client())
	step := func(what string, fault func()) {
		t.Log(what)
		fault()
		orders.waitMore()
		p.waitHealthy()
		orders.waitMore()
	}
	step("start", func() {
		if status := p.compose("run", "--rm", "-T", "ctl", "status", "--wait", "1m"); !strings.Contains(status, "HEALTHY") {
			t.Fatalf("the ctl service printed %s", status)
		}
		if got := p.docker("inspect", "--format", "{{.Config.User}} {{.HostConfig.ReadonlyRootfs}}", p.container("n1")); got != "65532:65532 true" {
			t.Fatalf("the user and the read-only root are %s", got)
		}
	})
	step("kill the leader", func() {
		leader := p.container(p.waitHealthy().Leader)
		p.docker("kill", leader)
		orders.waitMore()
		p.docker("start", leader)
	})
	step("cut the leader off the network", func() {
		leader := p.container(p.waitHealthy().Leader)
		address := p.docker("inspect", "--format", "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}", leader)
		p.docker("network", "disconnect", p.name+"_default", leader)
		orders.waitMore()
		p.docker("network", "connect", "--ip", address, p.name+"_default", leader)
	})
	step("kill all three, and start them in new containers", func() {
		p.compose("kill")
		p.compose("up", "--detach", "--force-recreate")
	})
	step("replace the leader, with its volume deleted", func() {
		before := p.waitHealthy()
		old := before.Members[slices.Index(names, before.Leader)]
		p.docker("rm", "--force", p.container(old.Name))
		p.docker("volume", "rm", p.name+"_"+old.Name)
		orders.waitMore()
		p.compose("up", "--detach", old.Name)
		if now := p.waitHealthy().Members[slices.Index(names, old.Name)]; now.ID == old.ID {
			t.Fatalf("%s kept its id without its volume", old.Name)
		}
	})
	for _, name := range names {
		step("restart "+name, func() { p.docker("restart", p.container(name)) })
	}

	orders.stop()
	for _, name := range names {
		orders.check(name)
		harness.WaitFor(t, name+"'s health check to pass", func() bool {
			return p.docker("inspect", "--format", "{{.State.Health.Status}}", p.container(name)) == "healthy"
		})
	}
	t.Logf("all %d acknowledged messages are on each member", orders.acked.Load())
}

// project is one Compose project, with an image, a network and directories of its own.
type project struct {
	*testing.T
	name, host, certs string
	env, composer     []string
	interrupted       chan os.Signal
	operator          *client.Client
}

func up(t *testing.T) *project {
	name := "tapedeck-test-" + strings.ToLower(rand.Text()[:10])
	p := &project{T: t, name: name, host: harness.Host(t), certs: t.TempDir(), composer: []string{"docker", "compose"}, interrupted: make(chan os.Signal, 1)}
	// An interrupt fails the next command, so that the clean-up still runs.
	signal.Notify(p.interrupted, os.Interrupt, syscall.SIGTERM)
	if exec.Command("docker", "compose", "version").Run() != nil {
		p.composer = []string{"docker-compose"}
	}
	p.docker("build", "--force-rm", "--no-cache", "--tag", name, "../../dist/image")
	t.Cleanup(func() { p.remove("docker", "image", "rm", name) })

	shm := filepath.Join("/dev/shm", name)
	harness.Must(t, os.Mkdir(shm, 0o700))
	t.Cleanup(func() {
		if err := os.RemoveAll(shm); err != nil {
			t.Logf("only root can remove the members' run directories before the next boot: %v", err)
		}
	})
	harness.Must(t, os.Chmod(shm, 0o777))
	p.composer = append(p.composer, "--project-name", name, "--file", "../../deploy/docker/compose.yaml")
	p.env = []string{"TAPEDECK_IMAGE=" + name, "TAPEDECK_CERTS=" + p.certs, "TAPEDECK_SHM=" + shm, "TAPEDECK_PUBLISH=" + p.host, "TAPEDECK_SUBNET=" + p.freeSubnet()}
	p.run("../../deploy/docker/certs.sh")
	t.Cleanup(func() {
		if t.Failed() {
			logs, _ := p.try(append(slices.Clip(p.composer), "logs", "--no-color", "--tail", "60")...)
			t.Log(logs)
		}
		p.remove(append(slices.Clip(p.composer), "down", "--volumes", "--timeout", "1")...)
	})
	p.compose("up", "--detach")
	p.operator = p.client()
	p.waitHealthy()
	return p
}

// freeSubnet has Docker pick a range that neither it nor the host uses, and returns its first three numbers.
func (p *project) freeSubnet() string {
	p.docker("network", "create", p.name)
	defer p.remove("docker", "network", "rm", p.name)
	var ranges []struct{ Subnet string }
	harness.Must(p.T, json.Unmarshal([]byte(p.docker("network", "inspect", "--format", "{{json .IPAM.Config}}", p.name)), &ranges))
	return ranges[0].Subnet[:strings.LastIndex(ranges[0].Subnet, ".")]
}

func (p *project) try(line ...string) (string, error) {
	cmd := exec.Command(line[0], line[1:]...)
	cmd.Env = append(os.Environ(), p.env...)
	out, err := process.Output(cmd)
	return strings.TrimSpace(string(out)), err
}

func (p *project) run(line ...string) string {
	p.Helper()
	if len(p.interrupted) > 0 {
		p.Fatal("interrupted")
	}
	out, err := p.try(line...)
	harness.Must(p.T, err)
	return out
}

// remove runs a command of the clean-up, which nothing may skip.
func (p *project) remove(line ...string) {
	if _, err := p.try(line...); err != nil {
		p.Error(err)
	}
}

func (p *project) docker(args ...string) string {
	p.Helper()
	return p.run(append([]string{"docker"}, args...)...)
}

func (p *project) compose(args ...string) string {
	p.Helper()
	return p.run(slices.Concat(p.composer, args)...)
}

func (p *project) container(service string) string {
	return p.docker("ps", "--all", "--quiet", "--filter", "label=com.docker.compose.project="+p.name, "--filter", "label=com.docker.compose.service="+service)
}

// client reaches the members at their published ports, as the admin.
func (p *project) client() *client.Client {
	admin, err := tls.LoadX509KeyPair(filepath.Join(p.certs, "admin.crt"), filepath.Join(p.certs, "admin.key"))
	harness.Must(p.T, err)
	ca, err := os.ReadFile(filepath.Join(p.certs, "ca.crt"))
	harness.Must(p.T, err)
	// Each certificate names localhost, but not this test's own loopback address.
	config := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{admin}, ServerName: "localhost"}
	config.RootCAs.AppendCertsFromPEM(ca)
	c, err := client.New([]string{p.host + ":7101", p.host + ":7102", p.host + ":7103"}, client.Options{TLS: config, Timeout: 2 * harness.Patience})
	harness.Must(p.T, err)
	p.Cleanup(c.Close)
	return c
}

func (p *project) waitHealthy() (status client.Status) {
	p.Helper()
	harness.Eventually(p.T, "three healthy members", func() (err error) {
		if status, err = p.operator.Status(p.Context()); err == nil && (status.Health != client.Healthy || len(status.Members) != len(names)) {
			err = fmt.Errorf("the cluster is %s: %q", status.Health, status.Problems)
		}
		return err
	})
	return status
}
