package loopback

// Ports is the addresses that one cluster has reserved. The zero value has none. It is for one goroutine.
type Ports struct {
	releases []func()
}

// Reserve returns another address, which stays reserved until Release.
func (p *Ports) Reserve() (string, error) {
	address, release, err := Reserve()
	if err != nil {
		return "", err
	}
	p.releases = append(p.releases, release)
	return address.String(), nil
}

// Release gives them all up.
func (p *Ports) Release() {
	for _, release := range p.releases {
		release()
	}
	p.releases = nil
}
