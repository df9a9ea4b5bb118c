// A server that runs llama-simple for its first request, and then ends. No registry has llama-server for Windows.
#include <winsock2.h>

#define main simple
#include "examples/simple/simple.cpp"
#undef main

int main(int count, char **words) {
    WSADATA version;
    WSAStartup(MAKEWORD(2, 2), &version);
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    int size = sizeof address;
    const SOCKET listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, reinterpret_cast<sockaddr *>(&address), size) || listen(listener, 1)) return 1;
    getsockname(listener, reinterpret_cast<sockaddr *>(&address), &size);
    printf("port %d \n", ntohs(address.sin_port));
    fflush(stdout);

    const SOCKET client = accept(listener, nullptr, nullptr);
    char request[4096];
    if (recv(client, request, sizeof request, 0) <= 0) return 1;
    const int status = simple(count, words);
    const std::string answer = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";
    send(client, answer.data(), static_cast<int>(answer.size()), 0);
    closesocket(client);
    return status;
}
