package hawsertest

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

var (
	stringOrComment = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|'[^']*'|(?m:(?:^|\s)(?:#|//).*)`)
	innermostBlock  = regexp.MustCompile(`\{[^{}]*\}`)
	reservedKey     = keyPattern(`listen|host|net|port|log_?file|syslog|remote_syslog`)
	tlsKey          = keyPattern(`tls|allow_non_tls`)
	authKey         = keyPattern(`authorization|operator|resolver|resolver_preload`)
)

func keyPattern(names string) *regexp.Regexp {
	return regexp.MustCompile(`(?im)(?:^|[;,])\s*(` + names + `)[\s:=]`)
}

func (s *Server) configPath() string {
	return filepath.Join(s.dir, "server.conf")
}

// renderConfig returns the configuration file for set. The user's text comes
// last, so that its keys win.
func (s *Server) renderConfig(set settings, addrs addresses) (string, error) {
	tlsConfig, err := set.tls.config()
	if err != nil {
		return "", err
	}
	authConfig, err := set.auth.config()
	if err != nil {
		return "", err
	}
	text := strings.Join(set.config, "\n")
	if err := checkKeys(topLevel(text), set); err != nil {
		return "", err
	}

	var b strings.Builder
	b.WriteString(cmp.Or(s.clusterConfig, "server_name: server\n"))
	// At the top level, store_dir also serves a jetstream block of the user's.
	fmt.Fprintf(&b, "store_dir: %q\n", filepath.ToSlash(s.dir))
	if set.jetStream {
		b.WriteString("jetstream: enabled\n")
	}
	if set.webSocket {
		b.WriteString(webSocketConfig(addrs.webSocket, set.tls))
	}
	b.WriteString(tlsConfig + authConfig + text + "\n")
	return b.String(), nil
}

// checkKeys refuses top-level text that would undo what the package has set.
func checkKeys(text string, set settings) error {
	if m := reservedKey.FindStringSubmatch(text); m != nil {
		return fmt.Errorf("option Config must not set %q: the client address and the log are managed", m[1])
	}
	if m := tlsKey.FindStringSubmatch(text); m != nil && set.tls.pair != nil {
		return fmt.Errorf("option Config must not set %q beside option TLS", m[1])
	}
	if m := authKey.FindStringSubmatch(text); m != nil && set.auth != (authSettings{}) {
		return fmt.Errorf("option Config must not set %q beside option UserInfo, Token, NKeys or TrustOperator", m[1])
	}
	return nil
}

func (s *Server) writeConfig(text string) error {
	return os.WriteFile(s.configPath(), []byte(text), 0o600)
}

// topLevel returns configuration text without its strings, comments and blocks.
func topLevel(text string) string {
	text = stringOrComment.ReplaceAllString(text, " ")
	for innermostBlock.MatchString(text) {
		text = innermostBlock.ReplaceAllString(text, " ")
	}
	return text
}
