package access

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/credfile"
)

// Files names a certificate, its key, and the CAs to trust.
type Files = credfile.Files

// Keys is a member's certificate and the CAs that it trusts.
type Keys struct {
	Own   tls.Certificate
	roots *x509.CertPool
}

// WatchKeys reads a member's files, and insists that other members would accept them from host.
func WatchKeys(files Files, host string) (*Watched[Keys], error) {
	return watch(func(texts []string) (keys Keys, err error) {
		keys.Own, err = credfile.ParsePair(files, texts[0], texts[1])
		if err != nil {
			return keys, err
		}
		keys.roots, err = credfile.ParseRoots(files.CA, texts[2])
		if err != nil {
			return keys, err
		}
		if err := keys.checkOwn(texts[0], host); err != nil {
			return keys, fmt.Errorf("%s: %w", files.Cert, err)
		}
		return keys, nil
	}, files.Cert, files.Key, files.CA)
}

func (k Keys) checkOwn(text, host string) error {
	chain, err := credfile.ParseCertificates("it", text)
	if err != nil {
		return err
	}
	caller, err := k.Identify(chain)
	switch {
	case err != nil:
		return err
	case caller.Role != Member:
		return fmt.Errorf("it is a client's certificate, with the role %s; "+
			"give a member one from \"clusterctl certs member\", and check that TAPEDECK_TLS_CERT is not left set "+
			"for a client", caller.Role)
	case chain[0].VerifyHostname(host) != nil:
		return fmt.Errorf("it is for %s, but others reach this member at %s; "+
			"add that host with \"clusterctl certs renew --host\"", strings.Join(hostsOf(chain[0]), ", "), host)
	}
	return k.verify(chain, x509.ExtKeyUsageServerAuth)
}

// Identify says whom a chain stands for, now. The handshake has proved that the caller holds its key.
func (k Keys) Identify(chain []*x509.Certificate) (Caller, error) {
	if err := k.verify(chain, x509.ExtKeyUsageClientAuth); err != nil {
		return Caller{}, err
	}
	caller := callerOf(chain[0])
	if caller.Role == Anyone {
		return Caller{}, fmt.Errorf("the certificate of %.64q names no role; "+
			"it needs one organizational unit such as %sread, or else only units such as %[2]sread:fx/*",
			caller.Name, credfile.UnitPrefix)
	}
	return caller, nil
}

func (k Keys) verify(chain []*x509.Certificate, usage x509.ExtKeyUsage) error {
	leaf := chain[0]
	options := x509.VerifyOptions{
		Roots:         k.roots,
		Intermediates: credfile.PoolOf(chain[1:]),
		KeyUsages:     []x509.ExtKeyUsage{usage},
	}
	_, err := leaf.Verify(options)
	_, foreign := errors.AsType[x509.UnknownAuthorityError](err)
	switch name, now := leaf.Subject.CommonName, time.Now(); {
	case err == nil:
		return nil
	case now.After(leaf.NotAfter):
		return fmt.Errorf("the certificate of %.64q expired at %s; renew it with \"clusterctl certs renew\"",
			name, leaf.NotAfter.Format(time.RFC3339))
	case now.Before(leaf.NotBefore):
		return fmt.Errorf("the certificate of %.64q is not valid until %s; check the clocks",
			name, leaf.NotBefore.Format(time.RFC3339))
	case foreign:
		return fmt.Errorf("the certificate of %.64q is signed by an unknown authority, "+
			"not by a CA in the member's tls_ca; use one from this cluster's CA", name)
	default:
		return fmt.Errorf("the certificate of %.64q or its CA is not valid: %w", name, err)
	}
}

// unitsOf returns the organizational units that give a caller its rights. A scoped one has a unit for each grant
// and none with a bare role, so that a release which knows of no grants finds no role.
func unitsOf(caller Caller) (units []string) {
	if !caller.Scoped() {
		return []string{credfile.UnitPrefix + caller.Role.String()}
	}
	for _, entry := range caller.Grants.Entries() {
		units = append(units, credfile.UnitPrefix+entry)
	}
	return units
}

// callerOf grants nothing to a certificate that names several roles, a role beside grants, or a bad grant.
func callerOf(c *x509.Certificate) Caller {
	nobody := Caller{Name: c.Subject.CommonName}
	var roles []Role
	var entries []string
	for _, right := range credfile.RightsIn(c) {
		if role := Role(slices.Index(roleNames, strings.ToLower(right))); role >= Read {
			roles = append(roles, role)
		} else {
			entries = append(entries, right)
		}
	}
	if len(roles) == 1 && len(entries) == 0 {
		return Caller{Name: nobody.Name, Role: roles[0]}
	}
	grants, err := ParseGrants(strings.Join(entries, ","), Anyone)
	if err != nil || len(roles) > 0 {
		return nobody
	}
	return grants.Holder(nobody.Name)
}

func hostsOf(c *x509.Certificate) []string {
	hosts := append([]string{}, c.DNSNames...)
	for _, ip := range c.IPAddresses {
		hosts = append(hosts, ip.String())
	}
	return hosts
}

// ServerConfig asks for a certificate but leaves judging it to Identify, on each request. That way a
// refusal can say why, and an open connection does not outlive a CA.
func ServerConfig(keys *Watched[Keys]) *tls.Config {
	config := credfile.BaseConfig()
	config.NextProtos = []string{"http/1.1"}
	config.ClientAuth = tls.RequestClientCert
	config.SessionTicketsDisabled = true
	config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return new(keys.Current().Own), nil }
	return config
}

// PeerConfig is for reaching another member, with the keys in force at each connection.
func PeerConfig(keys *Watched[Keys]) *tls.Config {
	config := credfile.BaseConfig()
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return new(keys.Current().Own), nil
	}
	// RootCAs cannot change, so the same checks of chain and host are made here.
	config.InsecureSkipVerify = true
	config.VerifyConnection = func(state tls.ConnectionState) error {
		chain := state.PeerCertificates
		_, err := chain[0].Verify(x509.VerifyOptions{Roots: keys.Current().roots, Intermediates: credfile.PoolOf(chain[1:])})
		err = cmp.Or(err, chain[0].VerifyHostname(state.ServerName))
		if err != nil {
			return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
		}
		return credfile.RequireMember(state)
	}
	return config
}

// KeyOf names a certificate, and every renewal of it, for the list of revoked ones.
func KeyOf(c *x509.Certificate) catalog.KeyID {
	sum := sha256.Sum256(c.RawSubjectPublicKeyInfo)
	return catalog.KeyID(hex.EncodeToString(sum[:]))
}

// ParseLeaf returns the first certificate in PEM text, which must be a member's or a client's.
func ParseLeaf(source, text string) (*x509.Certificate, error) {
	chain, err := credfile.ParseCertificates(source, text)
	if err != nil {
		return nil, err
	}
	if chain[0].IsCA {
		return nil, fmt.Errorf("%s is a CA; to stop trusting it, take it out of every member's tls_ca", source)
	}
	return chain[0], nil
}

// ReadLeaf is ParseLeaf for a file.
func ReadLeaf(path string) (*x509.Certificate, error) {
	text, err := credfile.ReadText(path)
	if err != nil {
		return nil, err
	}
	return ParseLeaf(path, text)
}
