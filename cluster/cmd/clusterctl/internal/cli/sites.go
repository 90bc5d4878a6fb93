package cli

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/credfile"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/transport"
)

// --cluster may list a primary and its standbys, and a client then chooses the primary. This file is for the commands
// that are about the sites themselves.

// listedSite is a cluster that --cluster leads to, with the addresses at which it has answered.
type listedSite struct {
	cluster   client.ClusterID
	role      client.SiteRole
	addresses []string
}

func (s listedSite) list() string { return strings.Join(s.addresses, ",") }

// listedSites greets every address of --cluster. The sites are in the order of that list.
func (a *app) listedSites(ctx context.Context) (sites []listedSite, err error) {
	const patience = 2 * time.Second
	options, err := a.credentials.addTo(client.Options{})
	if err != nil {
		return nil, err
	}
	dialer := &transport.Dialer{TLS: options.TLS, Token: strings.TrimSpace(options.Token)}
	defer dialer.CloseIdle()
	limited, cancel := context.WithTimeout(ctx, min(patience, a.timeout))
	defer cancel()

	addresses := credfile.SplitAddresses(a.cluster)
	hellos := make([]api.Hello, len(addresses))
	var greeting sync.WaitGroup
	for i, address := range addresses {
		greeting.Go(func() {
			to := transport.Target{Address: address}
			// An address that fails is in no site. If all do, a client says why.
			hellos[i], _ = transport.Call[api.Hello](limited, dialer, to, http.MethodGet, api.HelloPath, api.None{})
		})
	}
	greeting.Wait()

	for i, hello := range hellos {
		if hello.Cluster == "" {
			continue
		}
		at := slices.IndexFunc(sites, func(s listedSite) bool { return s.cluster == hello.Cluster })
		if at < 0 {
			at = len(sites)
			sites = append(sites, listedSite{cluster: hello.Cluster})
		}
		sites[at].addresses = append(sites[at].addresses, addresses[i])
		if sites[at].role == "" || hello.Leader == hello.Member {
			sites[at].role = hello.Site.Role
		}
	}
	return sites, context.Cause(ctx)
}

// onOneSite is connected for a command that changes a site's role. It does not guess which of two sites is meant:
// a promotion that was run twice would switch back. The client cannot move to a site that answers only later.
func (a *app) onOneSite(do func(ctx context.Context, c *client.Client, at listedSite) error) action {
	return a.connected(func(ctx context.Context, anywhere *client.Client, _ []string) error {
		sites, err := a.awaitSites(ctx, anywhere)
		if err != nil {
			return err
		}
		if len(sites) > 1 {
			return usagef("this command acts on one cluster, and the addresses lead to %s; nothing was changed, "+
				"so run it again with one of these", describeChoices(sites))
		}
		c, err := a.dial(sites[0].addresses, client.Options{OneSite: true})
		if err != nil {
			return err
		}
		defer c.Close()
		return do(ctx, c, sites[0])
	})
}

// awaitSites returns at least one site. If none answers, it waits and fails as any other command would.
func (a *app) awaitSites(ctx context.Context, anywhere *client.Client) ([]listedSite, error) {
	for deadline := time.Now().Add(a.timeout); ; {
		if sites, err := a.listedSites(ctx); err != nil || len(sites) > 0 {
			return sites, err
		}
		if _, err := anywhere.Site(ctx); err != nil {
			return nil, err
		}
		if time.Now().After(deadline) {
			return nil, fmt.Errorf("no member at %s names its cluster in time; nothing was changed", a.cluster)
		}
		wait.Sleep(ctx, 50*time.Millisecond)
	}
}

func describeChoices(sites []listedSite) string {
	var choices []string
	for _, site := range sites {
		name := string(site.cluster)
		if site.role != "" {
			name += ", " + string(site.role)
		}
		choices = append(choices, fmt.Sprintf("\"--cluster %s\" (%s)", site.list(), name))
	}
	return strings.Join(choices, " and ")
}
