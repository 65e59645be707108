package hawser

import "net/url"

// AuthTokenHandler returns the token for one attempt to connect.
type AuthTokenHandler func() string

// UserInfoCB returns the user and password for one attempt to connect.
type UserInfoCB func() (string, string)

// UserInfo authenticates with a user and password. Credentials in a server's
// URL take precedence.
func UserInfo(user, password string) Option {
	return set(func(o *Options) { o.User, o.Password = user, password })
}

// UserInfoHandler fetches the user and password afresh for each attempt to connect.
func UserInfoHandler(cb UserInfoCB) Option { return set(func(o *Options) { o.UserInfo = cb }) }

// Token authenticates with a token. Credentials in a server's URL take precedence.
func Token(token string) Option { return set(func(o *Options) { o.Token = token }) }

// TokenHandler fetches the token afresh for each attempt to connect.
func TokenHandler(cb AuthTokenHandler) Option { return set(func(o *Options) { o.TokenHandler = cb }) }

func (o *Options) checkAuth() error {
	switch {
	case o.Token != "" && o.TokenHandler != nil:
		return ErrTokenAlreadySet
	case (o.User != "" || o.Password != "") && o.UserInfo != nil:
		return ErrUserInfoAlreadySet
	}
	return o.checkKeys()
}

// credentials is the part of CONNECT that says who the client is.
type credentials struct {
	User     string `json:"user,omitempty"`
	Password string `json:"pass,omitempty"`
	Token    string `json:"auth_token,omitempty"`
	identity
	Signature string `json:"sig,omitempty"`
}

// credentialsFor runs before the dial, since a server allows only two seconds
// for the handshake and a handler may be slow.
func (o *Options) credentialsFor(server *url.URL) (credentials, error) {
	c := credentials{User: o.User, Password: o.Password, Token: o.Token}
	if password, ok := server.User.Password(); ok {
		c = credentials{User: server.User.Username(), Password: password}
	} else if server.User != nil {
		c = credentials{Token: server.User.Username()}
	} else if o.UserInfo != nil {
		c.User, c.Password = o.UserInfo()
	}
	if o.TokenHandler != nil {
		if c.Token != "" {
			return credentials{}, ErrTokenAlreadySet
		}
		c.Token = o.TokenHandler()
	}
	var err error
	c.identity, err = o.fetchIdentity()
	return c, err
}
