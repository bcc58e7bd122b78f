"""Generating text from a file, with no PyTorch.

description     what a file says of its decoder, beside the program
sampling        chooses a token from the logits
words           turns text and chats into tokens, and tokens into text
"""
