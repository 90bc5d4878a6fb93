package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/transport"
)

func init() { register("", readyCommand) }

func readyCommand(a *app) *cobra.Command {
	type readiness struct {
		Ready bool `json:"ready"`
	}
	return &cobra.Command{
		Use: "ready ADDR", GroupID: sectionOperate, Args: arguments,
		Short: "Check that one member is ready, as a container's health check",
		Long: `Exit 0 if the member at ADDR has a leader, is trusted and has caught up, and otherwise say why not.
It asks /readyz, so with TLS it needs only --tls-ca.`,
		Example: "  clusterctl ready 127.0.0.1:7101",
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := a.askReady(cmd.Context(), args[0]); err != nil {
				return err
			}
			return report(a, readiness{true}, func(p page) { p.linef("ready") })
		},
	}
}

func (a *app) askReady(ctx context.Context, address string) error {
	options, err := a.credentials.addTo(client.Options{})
	if err != nil {
		return err
	}
	dialer := &transport.Dialer{TLS: options.TLS}
	defer dialer.CloseIdle()
	ctx, cancel := context.WithTimeout(ctx, a.timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "/readyz", nil)
	if err != nil {
		return err
	}
	response, err := dialer.Do(transport.Target{Address: address}, request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK {
		return nil
	}
	var refusal struct{ Error *fault.Error }
	if json.NewDecoder(io.LimitReader(response.Body, 64<<10)).Decode(&refusal) == nil && refusal.Error != nil {
		return refusal.Error
	}
	return fmt.Errorf("%s answered HTTP %d, but not as a member; check the address, and whether it needs --tls-ca",
		address, response.StatusCode)
}
