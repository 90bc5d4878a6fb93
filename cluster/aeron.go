package cluster

import (
	"context"

	"github.com/tapedeck/tapedeck/cluster/internal/door/aeron"
	"github.com/tapedeck/tapedeck/cluster/internal/door/aeron/policy"
	"github.com/tapedeck/tapedeck/cluster/internal/service"
)

// listenForAeron binds the Aeron door's ports, if the member has that door.
func (m *member) listenForAeron(ctx context.Context) (err error) {
	config := m.config
	if config.AeronListen == "" {
		return nil
	}
	m.aeron, err = aeron.Listen(ctx, aeron.Config{
		Credentials: m.credentials, Descriptors: m.descriptors, Log: m.log, Bind: config.Env.Datagrams,

		Addresses: policy.Settings{
			Listen: config.AeronListen, Allow: config.AeronAllow, SendTo: config.AeronSendTo, Ports: config.AeronPorts,
		},
		Insecure: config.Insecure,
		Limits:   config.limits(),
	})
	return err
}

func (m *member) openAeron(offered *service.Service) error {
	if m.aeron == nil {
		return nil
	}
	return m.aeron.Open(offered)
}

func (m *member) closeAeron() {
	if m.aeron != nil {
		m.aeron.Close()
	}
}
